// A module of its own, built without vector instructions, so that any processor can run the test.
#include <Python.h>

#if defined(_MSC_VER) && defined(_M_X64)
#include <windows.h>
#endif

namespace {

PyObject* instruction_sets(PyObject*, PyObject*) {
  bool avx2 = false, avx512 = false;
#if defined(_MSC_VER) && defined(_M_X64)
  avx2 = IsProcessorFeaturePresent(PF_AVX2_INSTRUCTIONS_AVAILABLE);
#elif defined(__x86_64__)
  avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
#endif
  if (avx512) return Py_BuildValue("(sss)", "avx512", "avx2", "baseline");
  return avx2 ? Py_BuildValue("(ss)", "avx2", "baseline") : Py_BuildValue("(s)", "baseline");
}

PyMethodDef methods[] = {
    {"instruction_sets", instruction_sets, METH_NOARGS, "What this processor runs, best first."},
    {nullptr, nullptr, 0, nullptr}};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_cpu", nullptr, 0, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace

PyMODINIT_FUNC PyInit__cpu() { return PyModuleDef_Init(&definition); }
