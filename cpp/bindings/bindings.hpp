// The bindings are built lightly optimised and without vector instructions. They check and convert
// arguments; anything that computes belongs in cpp/src.
#pragma once

#include <pybind11/eigen.h>
#include <pybind11/functional.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "wdro/workers.hpp"

namespace wdro::bindings {

namespace py = pybind11;

// Unlike Indices, NumPy's are copied in one piece.
using Positions = Eigen::Matrix<Index, Eigen::Dynamic, 1>;

void bind_rows(py::module_& module);
void bind_distant_rows(py::module_& module);
void bind_losses(py::module_& module);
void bind_norms(py::module_& module);
void bind_solver(py::module_& module);
void bind_prescription(py::module_& module);
void bind_decisions(py::module_& module);

// Raises KeyboardInterrupt, or whatever else a signal handler raised. Call without the GIL.
inline void poll_signals() {
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

// What a Python callback returned, checked before any of it is used.
inline Vector checked_vector(const py::handle& returned, Index size) {
  Vector values = returned.cast<Vector>();
  require(values.size() == size, "a plugin returned an array of the wrong length");
  require(!values.hasNaN(), "a plugin returned NaN");
  return values;
}

}  // namespace wdro::bindings
