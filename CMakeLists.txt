cmake_minimum_required(VERSION 3.20)
project(wdro_fw LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF) # pybind11 would turn it on, doubling the build time

option(WDRO_WERROR "Treat compiler warnings as errors" OFF)
option(WDRO_UNITY "Compile each module as a few large files, which is faster from scratch" ON)
set(WDRO_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

# Eigen from the system or conda wins: PATHS are searched last. They lead to the cmeel-eigen wheel.
# No version is asked for, because no range admits both Eigen 3.4 and Eigen 5.
list(TRANSFORM CMAKE_PREFIX_PATH APPEND "/cmeel.prefix" OUTPUT_VARIABLE wheel_prefixes)
find_package(Eigen3 CONFIG REQUIRED PATHS ${wheel_prefixes})
message(STATUS "Eigen ${Eigen3_VERSION} from ${Eigen3_DIR}")

# One module per instruction set. Within a single module the linker would merge Eigen's inline
# functions across sets, and the baseline path could end up running AVX code.
set(default_sets baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
  list(APPEND default_sets avx2)
  if(NOT MSVC)
    list(APPEND default_sets avx512)
  endif()
endif()
set(WDRO_INSTRUCTION_SETS "${default_sets}" CACHE STRING "The modules to build")

if(MSVC)
  set(flags_avx2 /arch:AVX2)
  set(common_flags /W3 /bigobj $<$<BOOL:${WDRO_WERROR}>:/WX>)
else()
  set(flags_avx2 -mavx2 -mfma)
  set(flags_avx512 ${flags_avx2} -mavx512f -mavx512dq -mavx512vl -mavx512bw)
  # Neither math flag changes a result; they let loops with comparisons and square roots vectorise.
  set(common_flags -Wall -Wextra -fno-math-errno -fno-trapping-math -ffp-contract=fast
                   $<$<BOOL:${WDRO_WERROR}>:-Werror>)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC 12 warns about its own AVX-512 intrinsics (GCC bug 105593).
    list(APPEND flags_avx512 -Wno-maybe-uninitialized -Wno-uninitialized)
  endif()
endif()

if(WDRO_SANITIZE)
  list(APPEND common_flags -fsanitize=${WDRO_SANITIZE} -fno-sanitize-recover=all -O1 -UNDEBUG)
  add_link_options(-fsanitize=${WDRO_SANITIZE})
endif()

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS cpp/src/*.cpp)
file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)
list(FILTER binding_sources EXCLUDE REGEX "cpu\\.cpp$")
set_source_files_properties(${core_sources} PROPERTIES UNITY_GROUP core)
set_source_files_properties(${binding_sources} PROPERTIES UNITY_GROUP bindings)

foreach(instruction_set IN LISTS WDRO_INSTRUCTION_SETS)
  set(module _core_${instruction_set})
  pybind11_add_module(${module} ${core_sources} ${binding_sources})
  set_target_properties(${module} PROPERTIES UNITY_BUILD ${WDRO_UNITY} UNITY_BUILD_MODE GROUP)
  target_include_directories(${module} PRIVATE cpp/include)
  target_link_libraries(${module} PRIVATE Eigen3::Eigen Threads::Threads)
  target_compile_definitions(${module} PRIVATE WDRO_MODULE=${module} EIGEN_MPL2_ONLY)
  target_compile_options(${module} PRIVATE ${common_flags} ${flags_${instruction_set}})
  install(TARGETS ${module} LIBRARY DESTINATION wdro_fw/_native)
endforeach()

Python_add_library(_cpu MODULE WITH_SOABI cpp/bindings/cpu.cpp)
target_compile_options(_cpu PRIVATE ${common_flags})
install(TARGETS _cpu LIBRARY DESTINATION wdro_fw/_native)
