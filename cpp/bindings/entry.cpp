// The entry point under the name of one instruction set's module. The rest of the bindings is
// compiled once for all of them.
#include <Python.h>

extern "C" PyObject* PyInit__core();

PyMODINIT_FUNC WDRO_ENTRY() { return PyInit__core(); }
