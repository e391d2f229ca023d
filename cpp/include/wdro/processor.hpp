// What this processor runs. Include it only in code that is built without vector instructions.
#pragma once

#if defined(_MSC_VER) && defined(_M_X64)
#include <windows.h>
#endif

namespace wdro {

inline bool runs_avx2() {
#if defined(_MSC_VER) && defined(_M_X64)
  return IsProcessorFeaturePresent(PF_AVX2_INSTRUCTIONS_AVAILABLE);
#elif defined(__x86_64__)
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return false;
#endif
}

inline bool runs_avx512() {
#if defined(__x86_64__) && !defined(_MSC_VER)
  return runs_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
#else
  return false;
#endif
}

}  // namespace wdro
