# The core, without Python: a library wdro::core_<set> for each instruction set. wdro::core is the
# most portable of them.
cmake_minimum_required(VERSION 3.24)
project(wdro_core LANGUAGES CXX)

option(WDRO_TESTS "Build the C++ tests, which need doctest" OFF)
option(WDRO_WERROR "Turn the compiler's warnings on, as errors" OFF)
option(WDRO_UNITY "Compile each library as one large file, which is faster from scratch" ON)
set(WDRO_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
set(WDRO_INSTRUCTION_SETS baseline CACHE STRING "host, all, or a list of avx512, avx2, baseline")
if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)

include(cmake/InstructionSets.cmake)
find_package(Threads REQUIRED)

# Eigen from the system or conda wins: PATHS are searched last. They lead to the cmeel-eigen wheel.
# No version is asked for, because no range admits both Eigen 3.4 and Eigen 5.
list(TRANSFORM CMAKE_PREFIX_PATH APPEND "/cmeel.prefix" OUTPUT_VARIABLE wheel_prefixes)
find_package(Eigen3 CONFIG REQUIRED PATHS ${wheel_prefixes})
message(STATUS "Eigen ${Eigen3_VERSION} from ${Eigen3_DIR}")

# What all code that includes the core's headers must agree on.
add_library(wdro_headers INTERFACE)
target_include_directories(wdro_headers INTERFACE include)
target_link_libraries(wdro_headers INTERFACE Eigen3::Eigen Threads::Threads)
target_compile_features(wdro_headers INTERFACE cxx_std_17)
target_compile_definitions(wdro_headers INTERFACE EIGEN_MPL2_ONLY)
if(NOT instruction_sets STREQUAL "baseline")
  # Eigen's allocator depends on the set. Fixing it lets a caller built for one use another's core.
  target_compile_definitions(wdro_headers INTERFACE EIGEN_MAX_ALIGN_BYTES=64
                                                    EIGEN_MAX_STATIC_ALIGN_BYTES=64)
endif()

# How this project's own code is compiled.
add_library(wdro_flags INTERFACE)
if(MSVC)
  target_compile_options(wdro_flags INTERFACE /W3 /bigobj $<$<BOOL:${WDRO_WERROR}>:/WX>)
else()
  # The first two math flags change no result; they let comparisons and square roots vectorise.
  target_compile_options(wdro_flags INTERFACE -fno-math-errno -fno-trapping-math -ffp-contract=fast
                                              "$<$<BOOL:${WDRO_WERROR}>:-Wall;-Wextra;-Werror>")
endif()
if(WDRO_SANITIZE)
  target_compile_options(wdro_flags INTERFACE -fsanitize=${WDRO_SANITIZE} -fno-sanitize-recover=all
                                              -O1 -UNDEBUG)
  target_link_options(wdro_flags INTERFACE -fsanitize=${WDRO_SANITIZE})
endif()

# For code that is not worth the optimiser's time.
function(wdro_optimise_lightly target)
  if(NOT MSVC)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
endfunction()

function(wdro_configure target)
  target_link_libraries(${target} PUBLIC wdro_headers PRIVATE wdro_flags)
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${WDRO_UNITY} UNITY_BUILD_BATCH_SIZE 0 CXX_EXTENSIONS OFF
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
endfunction()

# Link only one of these into a program. The linker would merge Eigen's inline functions across
# them, and the baseline path could end up running AVX code.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp)
foreach(instruction_set IN LISTS instruction_sets)
  set(core wdro_core_${instruction_set})
  add_library(${core} STATIC ${core_sources})
  add_library(wdro::core_${instruction_set} ALIAS ${core})
  wdro_configure(${core})
  target_compile_options(${core} PRIVATE ${flags_${instruction_set}})
  if(instruction_set STREQUAL "${spare_set}")
    wdro_optimise_lightly(${core})
  endif()
endforeach()
add_library(wdro::core ALIAS ${core})

if(WDRO_TESTS)
  find_package(doctest REQUIRED)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/*.cpp)
  add_executable(wdro_tests ${test_sources})
  wdro_configure(wdro_tests)
  wdro_optimise_lightly(wdro_tests)
  target_link_libraries(wdro_tests PRIVATE wdro::core doctest::doctest)
  set_source_files_properties(tests/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  enable_testing()
  add_test(NAME core COMMAND wdro_tests)
endif()
