#include "bindings.hpp"
#include "wdro/losses/builtin.hpp"

namespace wdro::bindings {
namespace {

// Calls a method of a Python adapter with whole vectors. Python gets copies, which it may keep.
class Adapter {
 public:
  explicit Adapter(py::object adapter) : adapter_(std::move(adapter)) {}

  template <class... Arguments>
  void call(const char* method, Index size, std::initializer_list<double*> outputs,
            const Arguments&... arguments) const {
    const py::gil_scoped_acquire gil;
    const py::tuple returned = adapter_.attr(method)(arguments...);
    std::size_t k = 0;
    for (double* out : outputs) {
      if (out) Eigen::Map<Vector>(out, size) = checked_vector(returned[k], size);
      ++k;
    }
  }

 private:
  py::object adapter_;
};

template <class Base>
class CallbackLoss : public Base {
 public:
  template <class... Arguments>
  explicit CallbackLoss(py::object adapter, Arguments... arguments)
      : Base(arguments...), adapter_(std::move(adapter)) {}
  bool is_native() const final { return false; }
  void value(ConstSpan argument, Span out) const final {
    adapter_.call("value", argument.size(), {out.data()}, Vector(argument));
  }

 protected:
  Adapter adapter_;
};

class ProxLoss final : public CallbackLoss<KinkedLoss> {
 public:
  using CallbackLoss::CallbackLoss;

 private:
  void envelope(ConstSpan argument, ConstSpan anchor, double sharpness,
                const Smoothed& out) const override {
    adapter_.call("envelope", argument.size(), {out.slope, out.curvature},
                  Vector(argument + anchor / sharpness), 1 / sharpness, out.curvature != nullptr);
  }
};

class DerivativeLoss final : public CallbackLoss<SmoothLoss> {
 public:
  using CallbackLoss::CallbackLoss;

 private:
  void derivatives(ConstSpan argument, double* slope, double* curvature,
                   double* values) const override {
    adapter_.call("derivatives", argument.size(), {slope, curvature}, Vector(argument),
                  curvature != nullptr);
    if (values) value(argument, Eigen::Map<Vector>(values, argument.size()));
  }
};

class LinkedCallback final : public LinkedLoss {
 public:
  explicit LinkedCallback(py::object adapter) : adapter_(std::move(adapter)) {}
  bool is_native() const override { return false; }

 private:
  void derivatives(ConstSpan response, ConstSpan score, double* slope, double* curvature,
                   double* value) const override {
    adapter_.call("derivatives", score.size(), {slope, curvature, value}, Vector(response),
                  Vector(score), slope != nullptr, curvature != nullptr, value != nullptr);
  }

  Adapter adapter_;
};

}  // namespace

void bind_losses(py::module_& module) {
  using SharedLoss = std::shared_ptr<Loss>;
  py::class_<Loss, SharedLoss>(module, "Loss", py::module_local());
  module.def("piecewise_loss", piecewise_loss, py::arg("knots"), py::arg("pieces"));
  module.def("logistic_loss", logistic_loss);
  module.def("tweedie_loss", tweedie_loss, py::arg("power"));
  module.def(
      "linked_loss",
      [](py::object adapter) -> SharedLoss { return std::make_shared<LinkedCallback>(adapter); },
      py::arg("adapter"));
  module.def(
      "prox_loss",
      [](py::object adapter) -> SharedLoss { return std::make_shared<ProxLoss>(adapter); },
      py::arg("adapter"));
  module.def(
      "derivative_loss",
      [](py::object adapter, double peak_curvature) -> SharedLoss {
        return std::make_shared<DerivativeLoss>(adapter, peak_curvature);
      },
      py::arg("adapter"), py::arg("peak_curvature"));
}

}  // namespace wdro::bindings
