# The Python modules. The core that they link is in cpp/CMakeLists.txt.
cmake_minimum_required(VERSION 3.24)
project(wdro_fw LANGUAGES CXX)

set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF) # pybind11 would turn it on, doubling the build time
set(WDRO_INSTRUCTION_SETS host CACHE STRING "host, all, or a list of avx512, avx2, baseline")

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
add_subdirectory(cpp)
get_directory_property(instruction_sets DIRECTORY cpp DEFINITION instruction_sets)

# The bindings only check and pass on their arguments, so one light build serves every module.
file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)
list(FILTER binding_sources EXCLUDE REGEX "/(cpu|entry)\\.cpp$")
add_library(wdro_bindings STATIC ${binding_sources})
wdro_configure(wdro_bindings)
wdro_optimise_lightly(wdro_bindings)
target_link_libraries(wdro_bindings PRIVATE pybind11::module)

foreach(instruction_set IN LISTS instruction_sets)
  set(module _core_${instruction_set})
  pybind11_add_module(${module} cpp/bindings/entry.cpp)
  target_compile_definitions(${module} PRIVATE WDRO_ENTRY=PyInit_${module})
  # Of an inline function that both have, the linker keeps the first copy: the core's fast one.
  target_link_libraries(${module} PRIVATE
    "$<LINK_LIBRARY:WHOLE_ARCHIVE,wdro::core_${instruction_set}>" wdro_bindings wdro_flags)
  install(TARGETS ${module} LIBRARY DESTINATION wdro_fw/_native)
endforeach()

Python_add_library(_cpu MODULE WITH_SOABI cpp/bindings/cpu.cpp)
target_include_directories(_cpu PRIVATE cpp/include)
target_compile_features(_cpu PRIVATE cxx_std_17)
target_link_libraries(_cpu PRIVATE wdro_flags)
install(TARGETS _cpu LIBRARY DESTINATION wdro_fw/_native)
