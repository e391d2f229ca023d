#include "wdro/terms/risk.hpp"

namespace wdro {
namespace {

// The sample's offset holds each row's class. The loss is smooth, so there is nothing to anchor.
class SoftmaxRisk final : public Risk {
 public:
  SoftmaxRisk(const Sample& sample, Index classes)
      : Risk(sample, classes), probability_(sample.size(), classes), error_(probability_) {
    row_cost_ = 40.0 * classes;
  }

  void move_to(const Vector& x) override {
    Risk::move_to(x);
    unknowns_ = x.size();
  }

  double value_at(const Vector& x) const override { return mean_loss(arguments(x, true)); }

  Minorant minorant() const override {
    return {mean_loss(argument_), 0,
            std::sqrt(error_.rowwise().squaredNorm().dot(sample_.weight()))};
  }

  double slope(double step) override {
    return sum_blocks(true, [&](Index first, Index n) {
      const auto change = change_.middleRows(first, n);
      const Matrix error = errors(first, softmax(argument_.middleRows(first, n) + step * change));
      return error.cwiseProduct(change).rowwise().sum().dot(sample_.weight().segment(first, n));
    });
  }

  Vector gradient() override {
    sum_blocks(true, [&](Index first, Index n) {
      probability_.middleRows(first, n) = softmax(argument_.middleRows(first, n));
      error_.middleRows(first, n) = errors(first, probability_.middleRows(first, n));
      return 0;
    });
    return to_unknowns(error_);
  }

  double movement() const override { return 0; }

  // Block (j, k) has the row weights -p_j p_k, and each row of blocks sums to zero.
  void add_hessian(Matrix& lower) override {
    const Index width = sample_.width();
    const auto block = [&](Index j, Index k) {
      return lower.block(j * width, k * width, width, width);
    };
    for (Index k = 0; k < outputs_; ++k) {
      for (Index j = k + 1; j < outputs_; ++j) {
        const Vector both = probability_.col(j).cwiseProduct(probability_.col(k));
        const Matrix gram = sample_.gram(both.cwiseProduct(sample_.weight()));
        block(j, k) -= Matrix(gram.selfadjointView<Eigen::Lower>());
        block(j, j) += gram;
        block(k, k) += gram;
      }
    }
  }

  Vector hessian_times(const Vector& v) const override {
    Matrix change = arguments(v, false);
    Vector mean = Vector::Zero(change.rows());
    for (Index k = 0; k < outputs_; ++k) mean += change.col(k).cwiseProduct(probability_.col(k));
    for (Index k = 0; k < outputs_; ++k) {
      change.col(k) = (change.col(k) - mean).cwiseProduct(probability_.col(k));
    }
    return to_unknowns(change);
  }

  void add_outline(Outline& outline) const override {
    const Index width = sample_.width();
    for (Index k = 0; k < outputs_; ++k) {
      const auto p = probability_.col(k).array();
      const Vector curvature = p * (1 - p) * sample_.weight().array();
      outline.unknowns.diagonal.segment(k * width, width) += sample_.gram_diagonal(curvature);
    }
    outline.is_diagonal = true;
  }

  void reanchor() override {}

 private:
  Index label(Index i) const { return static_cast<Index>(sample_.offset()[i]); }

  static Matrix softmax(const Matrix& scores) {
    const Vector top = scores.rowwise().maxCoeff();
    const Eigen::ArrayXXd odds = (scores.colwise() - top).array().max(-300.0).exp();
    return odds.colwise() / odds.rowwise().sum().eval();
  }

  // Probabilities less the true class's indicator. That entry is found from the others, which keeps
  // its digits when the model is nearly certain.
  Matrix errors(Index first, Matrix probability) const {
    for (Index i = 0; i < probability.rows(); ++i) {
      probability(i, label(first + i)) = 0;
      probability(i, label(first + i)) = -probability.row(i).sum();
    }
    return probability;
  }

  double mean_loss(const Matrix& scores) const {
    return sum_blocks(true, [&](Index first, Index n) {
      double sum = 0;
      for (Index i = first; i < first + n; ++i) {
        Index best = 0;
        const double top = scores.row(i).maxCoeff(&best);
        double rest = 0;
        for (Index k = 0; k < outputs_; ++k) rest += k == best ? 0 : std::exp(scores(i, k) - top);
        sum += sample_.weight()[i] * (top - scores(i, label(i)) + std::log1p(rest));
      }
      return sum;
    });
  }

  Vector to_unknowns(const Matrix& by_row) const {
    const Index width = sample_.width();
    Vector out = Vector::Zero(unknowns_);
    for (Index k = 0; k < outputs_; ++k) {
      out.segment(k * width, width) =
          sample_.multiply_transposed(by_row.col(k).cwiseProduct(sample_.weight()));
    }
    return out;
  }

  Index unknowns_ = 0;
  Matrix probability_, error_;
};

}  // namespace

std::unique_ptr<Risk> softmax_risk(const Sample& sample, Index classes) {
  return std::make_unique<SoftmaxRisk>(sample, classes);
}

}  // namespace wdro
