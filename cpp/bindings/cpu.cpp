// A module of its own, built without vector instructions, so that any processor can run the test.
#include <Python.h>

#include "wdro/processor.hpp"

namespace {

PyObject* instruction_sets(PyObject*, PyObject*) {
  if (wdro::runs_avx512()) return Py_BuildValue("(sss)", "avx512", "avx2", "baseline");
  return wdro::runs_avx2() ? Py_BuildValue("(ss)", "avx2", "baseline")
                           : Py_BuildValue("(s)", "baseline");
}

PyMethodDef methods[] = {
    {"instruction_sets", instruction_sets, METH_NOARGS, "What this processor runs, best first."},
    {nullptr, nullptr, 0, nullptr}};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_cpu", nullptr, 0, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace

PyMODINIT_FUNC PyInit__cpu() { return PyModuleDef_Init(&definition); }
