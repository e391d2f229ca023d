# Turns WDRO_INSTRUCTION_SETS into the list `instruction_sets`, best first, with `flags_<set>`.

set(possible_sets baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
  list(PREPEND possible_sets avx2)
  if(NOT MSVC)
    list(PREPEND possible_sets avx512)
  endif()
endif()

if(MSVC)
  set(flags_avx2 /arch:AVX2)
else()
  set(flags_avx2 -mavx2 -mfma)
  set(flags_avx512 ${flags_avx2} -mavx512f -mavx512dq -mavx512vl -mavx512bw)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC 12 warns about its own AVX-512 intrinsics (GCC bug 105593).
    list(APPEND flags_avx512 -Wno-maybe-uninitialized -Wno-uninitialized)
  endif()
endif()

# A cross-compiler's host says nothing about the machine that will run the code.
if(WDRO_INSTRUCTION_SETS STREQUAL "all" OR (WDRO_INSTRUCTION_SETS STREQUAL "host" AND CMAKE_CROSSCOMPILING))
  set(instruction_sets ${possible_sets})
elseif(WDRO_INSTRUCTION_SETS STREQUAL "host")
  try_run(probe_status probe_compiled ${CMAKE_CURRENT_BINARY_DIR} ${CMAKE_CURRENT_LIST_DIR}/best_set.cpp
          RUN_OUTPUT_VARIABLE best_set)
  if(NOT best_set IN_LIST possible_sets)
    set(instruction_sets ${possible_sets})
  elseif(best_set STREQUAL "baseline")
    set(instruction_sets baseline)
  else()
    set(instruction_sets ${best_set} baseline)
    set(spare_set baseline) # runs only if the build is moved to an older processor
  endif()
else()
  set(instruction_sets ${WDRO_INSTRUCTION_SETS})
endif()

foreach(instruction_set IN LISTS instruction_sets)
  if(NOT instruction_set IN_LIST possible_sets)
    message(FATAL_ERROR "WDRO_INSTRUCTION_SETS has '${instruction_set}', but must be host, all, "
                        "or a list from: ${possible_sets}")
  endif()
endforeach()
message(STATUS "Instruction sets: ${instruction_sets}")
