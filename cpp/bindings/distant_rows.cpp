#include "bindings.hpp"
#include "wdro/data/rows.hpp"

namespace wdro::bindings {
namespace {

// Rows that only Python can reach. Each call is a pass over all of them, on the calling thread.
class DistantRows final : public Rows {
 public:
  // The caller keeps `passes` alive.
  DistantRows(py::handle passes, Index rows, Vector center)
      : passes_(passes), rows_(rows), center_(std::move(center)) {}

  Index rows() const override { return rows_; }
  Index cols() const override { return center_.size(); }
  double entries_per_row() const override { return double(cols()); }
  bool is_distant() const override { return true; }
  std::shared_ptr<const Rows> centered(const Vector& center) const override {
    return std::make_shared<DistantRows>(passes_, rows_, center);
  }

  void multiply(Index, const Vector& coef, Span out) const override {
    out = ask<Vector>("multiply", coef, rows_, 1);
  }
  void multiply_squares(Index, const Vector& factor, Span out) const override {
    out = ask<Vector>("multiply_squares", factor, rows_, 1);
  }
  void accumulate(Index, ConstSpan weight, Span sum) const override {
    sum += ask<Vector>("weighted_sum", weight, cols(), 1);
  }
  Matrix gram(ConstSpan weight, Workers&) const override {
    return ask<Matrix>("gram", weight, cols() + 1, cols() + 1);
  }
  Moments moments(Index, ConstSpan weight) const override {
    const Matrix sums = ask<Matrix>("gram", weight, cols() + 1, cols() + 1);
    const double total = sums(cols(), cols());
    const Vector mean = sums.col(cols()).head(cols()) / (total > 0 ? total : 1);
    return {total, mean, sums.diagonal().head(cols()) - total * mean.cwiseAbs2()};
  }

  std::shared_ptr<const Rows> gather(const Indices& chosen, const RowMatrix& extra,
                                     Workers&) const override {
    Vector is_chosen = Vector::Zero(rows_);
    for (const Index i : chosen) is_chosen[i] = 1;
    const auto copy = std::make_shared<RowMatrix>(length(chosen) + extra.rows(), cols());
    copy->topRows(length(chosen)) = ask<Matrix>("gather", is_chosen, length(chosen), cols());
    copy->bottomRows(extra.rows()) = extra;
    return dense_rows(copy->data(), copy->rows(), cols(), cols(), true, copy);
  }

  // Only data with more columns than rows ask for these, and such data are fetched whole.
  void copy_columns(const Indices&, Eigen::Ref<Matrix>, Workers&) const override {
    throw std::logic_error("distant rows have no columns to copy");
  }
  std::shared_ptr<const Rows> gather_columns(const Indices&, Workers&) const override {
    throw std::logic_error("distant rows have no columns to copy");
  }

 private:
  template <class Answer>
  Answer ask(const char* method, const Vector& given, Index rows, Index cols) const {
    const py::gil_scoped_acquire gil;
    Answer answer = passes_.attr(method)(center_, given).template cast<Answer>();
    require(answer.rows() == rows && answer.cols() == cols, "the partitions have changed");
    return answer;
  }

  py::handle passes_;
  Index rows_;
  Vector center_;
};

std::shared_ptr<Rows> distant_rows(py::handle passes, Index rows, Index cols) {
  require(rows > 0 && cols > 0, "X must have rows and columns");
  return std::make_shared<DistantRows>(passes, rows, Vector::Zero(cols));
}

}  // namespace

void bind_distant_rows(py::module_& module) {
  module.def("distant_rows", distant_rows, py::arg("passes"), py::arg("rows"), py::arg("cols"),
             py::keep_alive<0, 1>());
}

}  // namespace wdro::bindings
