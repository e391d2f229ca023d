#include <optional>

#include "wdro/linalg.hpp"
#include "wdro/terms/risk.hpp"
#include "wdro/terms/tilts.hpp"
#include "wdro/tuning.hpp"

namespace wdro {
namespace {

// The sample's offset holds each row's class. The loss is smooth, so only a ball's tilts have
// anchors.
class SoftmaxRisk final : public Risk {
 public:
  SoftmaxRisk(const Sample& sample, Index classes, Ball ball)
      : Risk(sample, classes), probability_(sample.size(), classes), error_(probability_) {
    row_cost_ = 40.0 * classes;
    if (ball.radius > 0) {
      tilts_.emplace(ball, sample.weight(), sample.width() * (classes - 1), sample.workers());
    }
  }

  void move_to(const Vector& x) override {
    Risk::move_to(x);
    unknowns_ = x.size();
  }

  double value_at(const Vector& x) const override {
    const Vector values = losses(arguments(x, true));
    return tilts_ ? tilts_->worst_mean(values) : values.dot(mass());
  }

  Minorant minorant() const override {
    const Vector values = losses(argument_);
    const double value = values.dot(mass());
    return {value, tilts_ ? tilts_->reached(values) - value : 0,
            std::sqrt(error_.rowwise().squaredNorm().dot(mass()))};
  }

  double slope(double step) override {
    Vector slopes(sample_.size());
    sum_blocks(true, [&](Index first, Index n) {
      const auto change = change_.middleRows(first, n);
      const Matrix error = errors(first, softmax(argument_.middleRows(first, n) + step * change));
      slopes.segment(first, n) = row_products(error, change);
      return 0;
    });
    if (!tilts_) return slopes.dot(mass());
    return tilts_->slope(losses(argument_ + step * change_), sharpness_, slopes);
  }

  Trial trial(double step) override {
    const Vector values = step == 0 ? losses(argument_) : losses(argument_ + step * change_);
    const double along = step == 0 ? 0 : slope(step);
    if (!tilts_) return {values.dot(mass()), along};
    if (step == 0) tilts_->slope(values, sharpness_, values);
    return {tilts_->smoothed_mean(values, sharpness_), along};
  }

  Vector gradient() override {
    sum_blocks(true, [&](Index first, Index n) {
      probability_.middleRows(first, n) = softmax(argument_.middleRows(first, n));
      error_.middleRows(first, n) = errors(first, probability_.middleRows(first, n));
      return 0;
    });
    if (tilts_) {
      tilts_->respond(losses(argument_), sharpness_);
      flat_.clear();
      const Matrix& flat = tilts_->flat();
      for (Index k = 0; k < flat.cols(); ++k) flat_.push_back(weighted_errors(flat.col(k)));
    }
    return weighted_errors(mass());
  }

  double movement() const override { return tilts_ ? tilts_->movement(sharpness_) : 0; }

  void add_hessian(Matrix& lower) override {
    if (is_rough_ && !tilts_) {
      update_held();
      lower += held_hessian_;
      return;
    }
    add_blocks(lower, [&](Index j, Index k) {
      Vector both = probability_.col(j).cwiseProduct(probability_.col(k)).cwiseProduct(mass());
      if (tilts_) both -= error_.col(j).cwiseProduct(error_.col(k)).cwiseProduct(tilts_->curvature);
      return both;
    });
    for (const Vector& f : flat_) add_outer(lower, f, -1);
  }

  void forget_passes() override {
    Risk::forget_passes();
    held_.resize(0, 0);
  }

  Vector hessian_times(const Vector& v) const override {
    const Matrix change = arguments(v, false);
    Vector out = to_unknowns([&](Index first, Matrix& bent) {
      const Index n = bent.rows();
      const auto own = change.middleRows(first, n);
      const auto p = probability_.middleRows(first, n), e = error_.middleRows(first, n);
      const Vector mean = row_products(own, p), along = tilts_ ? row_products(own, e) : Vector();
      for (Index k = 0; k < outputs_; ++k) {
        bent.col(k) =
            (own.col(k) - mean).cwiseProduct(p.col(k)).cwiseProduct(mass().segment(first, n));
        if (!tilts_) continue;
        bent.col(k) +=
            along.cwiseProduct(e.col(k)).cwiseProduct(tilts_->curvature.segment(first, n));
      }
    });
    for (const Vector& f : flat_) out -= f.dot(v) * f;
    return out;
  }

  void add_outline(Outline& outline) const override {
    const Index width = sample_.width();
    for (Index k = 0; k < outputs_; ++k) {
      const auto p = probability_.col(k).array();
      Vector curvature = p * (1 - p) * mass().array();
      if (tilts_) curvature += error_.col(k).cwiseAbs2().cwiseProduct(tilts_->curvature);
      outline.unknowns.diagonal.segment(k * width, width) += sample_.gram_diagonal(curvature);
    }
    outline.is_diagonal = true;
  }

  void reanchor() override {
    if (tilts_) tilts_->reanchor();
  }

 private:
  Index label(Index i) const { return static_cast<Index>(sample_.offset()[i]); }

  const Vector& mass() const { return tilts_ ? tilts_->mass : sample_.weight(); }

  // Block (j, k) has the row weights c e_j e_k - q p_j p_k, for the errors e and the curvature c of
  // the weights q. `weights` gives their negative. Each row of blocks sums to zero.
  void add_blocks(Matrix& lower, const std::function<Vector(Index j, Index k)>& weights) const {
    const Index width = sample_.width();
    const auto block = [&](Index j, Index k) {
      return lower.block(j * width, k * width, width, width);
    };
    for (Index k = 0; k < outputs_; ++k) {
      for (Index j = k + 1; j < outputs_; ++j) {
        const Matrix gram = sample_.gram(weights(j, k));
        block(j, k) -= Matrix(gram.selfadjointView<Eigen::Lower>());
        block(j, j) += gram;
        block(k, k) += gram;
      }
    }
  }

  // A rough Hessian reads again only the rows whose probabilities have moved by much.
  void update_held() {
    const auto& tuning = kTuning.running_sums;
    Vector moved = mass();
    if (held_.size() > 0) {
      const auto excess = (probability_ - held_).cwiseAbs() - tuning.rough_slack * held_;
      moved = (excess.rowwise().maxCoeff().array() > 0).select(mass(), 0);
    }
    if (moved.sum() == 0) return;
    if (moved.sum() > tuning.most_changed_share * mass().sum()) {
      moved = mass();
      held_.setZero(sample_.size(), outputs_);
      held_hessian_.setZero(unknowns_, unknowns_);
    }
    add_blocks(held_hessian_, [&](Index j, Index k) -> Vector {
      return moved.cwiseProduct(probability_.col(j).cwiseProduct(probability_.col(k)) -
                                held_.col(j).cwiseProduct(held_.col(k)));
    });
    for (Index k = 0; k < outputs_; ++k) {
      held_.col(k) = (moved.array() > 0).select(probability_.col(k), held_.col(k));
    }
  }

  static Vector row_products(const Eigen::Ref<const Matrix>& a, const Eigen::Ref<const Matrix>& b) {
    Vector sums = Vector::Zero(a.rows());
    for (Index k = 0; k < a.cols(); ++k) sums += a.col(k).cwiseProduct(b.col(k));
    return sums;
  }

  static Matrix softmax(const Matrix& scores) {
    const Vector top = scores.rowwise().maxCoeff();
    Eigen::ArrayXXd odds = scores.colwise() - top;  // stored first, so that exp is vectorised
    odds = odds.max(-300.0).exp();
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

  Vector losses(const Eigen::Ref<const Matrix>& scores) const {
    Vector values(scores.rows());
    sum_blocks(true, [&](Index first, Index n) {
      const auto own = scores.middleRows(first, n);
      const Vector top = own.rowwise().maxCoeff();
      // The largest odds are 1, which are left out so that a tiny rest keeps its digits.
      Eigen::ArrayXd rest = Eigen::ArrayXd::Zero(n), ties = rest;
      for (Index k = 0; k < outputs_; ++k) {
        const Eigen::ArrayXd below = own.col(k) - top, odds = below.max(-700.0).exp();
        for (Index i = 0; i < n; ++i) {
          rest[i] += below[i] < 0 ? odds[i] : 0;
          ties[i] += below[i] < 0 ? 0 : 1;
        }
      }
      for (Index i = 0; i < n; ++i) {
        values[first + i] = top[i] - own(i, label(first + i)) + std::log1p(rest[i] + (ties[i] - 1));
      }
      return 0;
    });
    return values;
  }

  Vector to_unknowns(const std::function<void(Index, Matrix&)>& fill) const {
    Vector out = Vector::Zero(unknowns_);
    out.head(outputs_ * sample_.width()) = sample_.sum_rows(outputs_, fill).reshaped();
    return out;
  }

  Vector weighted_errors(ConstSpan weight) const {
    return to_unknowns([&](Index first, Matrix& v) {
      v = weight.segment(first, v.rows()).asDiagonal() * error_.middleRows(first, v.rows());
    });
  }

  Index unknowns_ = 0;
  Matrix probability_, error_;
  Matrix held_, held_hessian_;  // the probabilities that the rough Hessian has, and that matrix
  std::optional<Tilts> tilts_;
  std::vector<Vector> flat_;  // the Hessian lacks f f' for each
};

}  // namespace

std::unique_ptr<Risk> softmax_risk(const Sample& sample, Index classes, Ball ball) {
  return std::make_unique<SoftmaxRisk>(sample, classes, ball);
}

}  // namespace wdro
