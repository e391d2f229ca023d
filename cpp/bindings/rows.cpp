#include "wdro/data/rows.hpp"
#include "bindings.hpp"
#include "wdro/compensated.hpp"

namespace wdro::bindings {
namespace {

using SharedRows = std::shared_ptr<Rows>;

template <class T>
using Contiguous = py::array_t<T, py::array::c_style>;

template <class Scalar>
SharedRows view_dense_as(const py::array& matrix) {
  require(py::isinstance<py::array_t<Scalar, 0>>(matrix), "X must hold float64 or float32");
  require(matrix.ndim() == 2 && matrix.size() > 0, "X must be a matrix with rows and columns");
  constexpr Index kItem = sizeof(Scalar);
  const bool row_major = matrix.strides(1) == kItem || matrix.shape(1) == 1;
  require(row_major || matrix.strides(0) == kItem || matrix.shape(0) == 1,
          "the rows or the columns of X must be contiguous");
  const Index stride = matrix.strides(row_major ? 0 : 1) / kItem;
  return std::const_pointer_cast<Rows>(dense_rows(static_cast<const Scalar*>(matrix.data()),
                                                  matrix.shape(0), matrix.shape(1), stride,
                                                  row_major));
}

SharedRows view_dense(const py::array& matrix) {
  return matrix.itemsize() == 4 ? view_dense_as<float>(matrix) : view_dense_as<double>(matrix);
}

template <class Offset>
SharedRows view_sparse_as(const Contiguous<double>& values, const py::array& columns,
                          const py::array& starts, Index cols) {
  require(py::isinstance<Contiguous<Offset>>(columns) && py::isinstance<Contiguous<Offset>>(starts),
          "the index arrays of X must both hold int32 or both int64");
  const Index rows = starts.size() - 1;
  const auto* start = static_cast<const Offset*>(starts.data());
  const auto* column = static_cast<const Offset*>(columns.data());
  require(are_valid_indices(column, start, rows, cols, std::min(values.size(), columns.size())),
          "the index arrays of the sparse matrix X are damaged");
  return std::const_pointer_cast<Rows>(sparse_rows(values.data(), column, start, rows, cols));
}

SharedRows view_sparse(const Contiguous<double>& values, const py::array& columns,
                       const py::array& starts, Index cols) {
  return columns.itemsize() == 4 ? view_sparse_as<std::int32_t>(values, columns, starts, cols)
                                 : view_sparse_as<std::int64_t>(values, columns, starts, cols);
}

py::tuple moments(const Rows& rows, ConstSpan weight, int threads) {
  require(weight.size() == rows.rows(), "one weight per row needed");
  Moments total;
  {
    const py::gil_scoped_release release;
    Workers workers(threads, poll_signals);
    total = rows.all_moments(weight, workers);
  }
  return py::make_tuple(total.mean, Vector(total.scatter / total.weight), total.lowest,
                        total.highest);
}

Matrix scatter_matrix(const Rows& rows, const Vector& center, ConstSpan weight, int threads) {
  require(weight.size() == rows.rows() && center.size() == rows.cols(), "shapes do not match X");
  const py::gil_scoped_release release;
  Workers workers(threads, poll_signals);
  return rows.centered(center)->scatter_matrix(weight, workers);
}

template <auto kMethod>
Vector multiply(const Rows& rows, const Vector& center, const Vector& coef, int threads) {
  require(coef.size() == rows.cols() && center.size() == rows.cols(), "shapes do not match X");
  const py::gil_scoped_release release;
  Workers workers(threads, poll_signals);
  return (*rows.centered(center).*kMethod)(coef, workers);
}

Vector multiply_transposed(const Rows& rows, const Vector& center, ConstSpan v, int threads) {
  require(v.size() == rows.rows() && center.size() == rows.cols(), "shapes do not match X");
  const py::gil_scoped_release release;
  Workers workers(threads, poll_signals);
  return rows.centered(center)->weighted_sum(v, workers);
}

Vector checked_product(const Eigen::Ref<const Matrix>& matrix, ConstSpan vector) {
  require(matrix.cols() == vector.size(), "shapes do not match");
  const py::gil_scoped_release release;
  return compensated_product(matrix, vector);
}

}  // namespace

void bind_rows(py::module_& module) {
  py::class_<Rows, SharedRows>(module, "Rows", py::module_local())
      .def("moments", moments, py::arg("weight"), py::arg("threads"))
      .def("scatter_matrix", scatter_matrix, py::arg("center"), py::arg("weight"),
           py::arg("threads"))
      .def("multiply", multiply<&Rows::all_products>, py::arg("center"), py::arg("coef"),
           py::arg("threads"))
      .def("multiply_squares", multiply<&Rows::all_squares>, py::arg("center"), py::arg("factor"),
           py::arg("threads"))
      .def("multiply_transposed", multiply_transposed, py::arg("center"), py::arg("v"),
           py::arg("threads"));
  module.def("compensated_product", checked_product, py::arg("matrix"), py::arg("vector"));
  // No overloads: with keep_alive on the result, pybind11 3.1 crashes when the first does not
  // match.
  module.def("dense_rows", view_dense, py::arg("matrix").noconvert(), py::keep_alive<0, 1>());
  module.def("sparse_rows", view_sparse, py::arg("values").noconvert(),
             py::arg("columns").noconvert(), py::arg("starts").noconvert(), py::arg("cols"),
             py::keep_alive<0, 1>(), py::keep_alive<0, 2>(), py::keep_alive<0, 3>());
}

}  // namespace wdro::bindings
