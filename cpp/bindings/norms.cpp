#include "bindings.hpp"
#include "wdro/norms/builtin.hpp"
#include "wdro/tempering.hpp"

namespace wdro::bindings {
namespace {

class CallbackNorm final : public Norm {
 public:
  explicit CallbackNorm(py::object adapter) : adapter_(std::move(adapter)) {}
  double value(const Vector& x) const override { return scalar("value", x); }
  double dual(const Vector& x) const override { return scalar("dual", x); }

  Vector project(const Vector& x, Jacobian* jacobian) const override {
    const py::gil_scoped_acquire gil;
    if (jacobian) read(adapter_.attr("jacobian")(x), x.size(), *jacobian);
    return checked_vector(adapter_.attr("project")(x), x.size());
  }

  // Each block is tempered as one entry of a box would be, along its own direction.
  void temper(const Vector& x, const Vector& predicted, Jacobian& jacobian) const override {
    if (jacobian.removed.empty()) return;
    const Vector projection = project(x, nullptr);
    for (SparseVector& q : jacobian.removed) {
      const double sign = q.dot(x) < 0 ? -1 : 1, edge = sign * q.dot(projection);
      if (!(edge > 0)) continue;
      q.values *= std::sqrt(1 - tempered_clamp_slope(sign * q.dot(x) + edge, 2 * edge,
                                                     sign * q.dot(predicted) + edge));
    }
  }

 private:
  // A matrix, or a list of the vectors that are removed from the identity.
  static void read(const py::object& given, Index size, Jacobian& jacobian) {
    if (py::isinstance<py::list>(given)) {
      jacobian.reset(size, 1);
      for (const auto& [support, values] : given.cast<std::vector<std::pair<Indices, Vector>>>()) {
        require(length(support) == values.size() && values.allFinite(),
                "a plugin's projection has no finite Jacobian");
        jacobian.removed.push_back({support, values});
      }
      return;
    }
    jacobian.reset(0, 0);
    jacobian.dense = given.cast<Matrix>();
    require(jacobian.dense.rows() == size && jacobian.dense.cols() == size,
            "a plugin returned a Jacobian of the wrong shape");
  }

  double scalar(const char* method, const Vector& x) const {
    const py::gil_scoped_acquire gil;
    const double value = adapter_.attr(method)(x).cast<double>();
    require(!std::isnan(value), "a plugin returned NaN");
    return value;
  }

  py::object adapter_;
};

}  // namespace

void bind_norms(py::module_& module) {
  using SharedNorm = std::shared_ptr<Norm>;
  py::class_<Norm, SharedNorm>(module, "Norm", py::module_local())
      .def(
          "project", [](const Norm& norm, const Vector& x) { return norm.project(x); },
          py::arg("x"))
      .def("dual_prox", &Norm::dual_prox, py::arg("x"), py::arg("step"));
  module.def("lp_norm", lp_norm, py::arg("p"));
  module.def("group_norm", group_norm, py::arg("labels"), py::arg("weights"));
  module.def("overlapping_norm", overlapping_norm, py::arg("members"), py::arg("weights"),
             py::arg("size"));
  module.def("ellipsoid_norm", ellipsoid_norm, py::arg("axes"), py::arg("eigenvalues"));
  module.def(
      "callback_norm",
      [](py::object adapter) -> SharedNorm { return std::make_shared<CallbackNorm>(adapter); },
      py::arg("adapter"));
}

}  // namespace wdro::bindings
