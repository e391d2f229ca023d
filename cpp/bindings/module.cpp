#include "bindings.hpp"

PYBIND11_MODULE(_core, module) {
  wdro::bindings::bind_rows(module);
  wdro::bindings::bind_distant_rows(module);
  wdro::bindings::bind_losses(module);
  wdro::bindings::bind_norms(module);
  wdro::bindings::bind_solver(module);
  wdro::bindings::bind_prescription(module);
  wdro::bindings::bind_decisions(module);
}
