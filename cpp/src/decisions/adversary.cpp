#include "wdro/decisions/adversary.hpp"

namespace wdro::decisions {
namespace {

// T_i = level + price phi'(q_i / w_i), sum q = 1, and divergence + spare = radius. The unknowns are
// the level and the price, and the one pair is the price with the spare radius.
class SmoothAdversary final : public Adversary {
 public:
  SmoothAdversary(Ball ball, const Vector& weight, const Array& loss, double mu)
      : ball_(ball), weight_(weight) {
    const double mean = (weight_ * loss).sum();
    const double deviation = std::sqrt((weight_ * (loss - mean).square()).sum());
    unknowns << mean, std::max(deviation / std::sqrt(ball.radius), mu / ball.radius);
    pairs.s = Array::Constant(1, unknowns[1]);
    pairs.z = Array::Constant(1, ball.radius);
    loading.setOnes(weight.size(), 2);
  }

  void move_to(const Array& loss, const Array& q) override {
    const Array density = q / weight_;
    const double price = pairs.s[0];
    double used = 0;
    if (ball_.divergence == Divergence::kKullbackLeibler) {
      loading.col(1) = density.log();
      rate = q / price;
      used = (q * loading.col(1).array() - q + weight_).sum();
    } else {
      loading.col(1) = 2 * (density - 1);
      rate = weight_ / (2 * price);
      used = (weight_ * (density - 1).square()).sum();
    }
    const Array residual = loss - unknowns[0] - price * loading.col(1).array();
    drift = rate * residual;
    stiffness << 0, 0, 0, pairs.z[0] / price;
    lacking_ << 1 - q.sum(), ball_.radius - used - pairs.z[0];
    priced_ = (q * residual.abs()).sum() + price * std::abs(lacking_[1]);
  }

  void aim() override {
    imbalance = -lacking_;
    imbalance[1] += pairs.deficit[0] / pairs.s[0];
  }

  void follow(const Array&, const Array&, const Eigen::Vector2d& step) override {
    pairs.ds = Array::Constant(1, step[1]);
    pairs.dz = (pairs.deficit - pairs.z * pairs.ds) / pairs.s;
  }

  double priced_residual() const override { return priced_; }

 private:
  Ball ball_;
  Array weight_;
  Eigen::Vector2d lacking_;
  double priced_ = 0;
};

// The worst mean is the least of mean T + radius (high - low), with low <= T <= high, where T may
// be raised. The first half of the pairs is T - low with the mass taken from each row, and the
// second half high - T with the mass given to it.
class VariationAdversary final : public Adversary {
 public:
  VariationAdversary(double radius, const Vector& weight, const Array& loss, double mu)
      // Beyond this, all the mass can already reach any one row.
      : radius_(std::min(radius, 1 - 0.5 * weight.minCoeff())), rows_(weight.size()) {
    const double margin = loss.maxCoeff() - loss.minCoeff() + mu * double(rows_) / radius_;
    unknowns << loss.minCoeff() - margin, loss.maxCoeff() + margin;
    pairs.s.resize(2 * rows_);
    pairs.s << loss - unknowns[0], unknowns[1] - loss;
    pairs.z = radius_ * weight.replicate(2, 1);
    loading.resize(rows_, 2);
  }

  void move_to(const Array&, const Array&) override {
    const Array rates = pairs.z / pairs.s;
    rate = rates.head(rows_) + rates.tail(rows_);
    loading << rates.head(rows_) / rate, rates.tail(rows_) / rate;
    series_ = rates.head(rows_) * loading.col(1).array();
    stiffness << 1, -1, -1, 1;
    stiffness *= series_.sum();
  }

  void aim() override {
    const Array own = pairs.deficit / pairs.s;
    drift = own.tail(rows_) - own.head(rows_);
    apart_ = -loading.col(1).array() * own.head(rows_) - loading.col(0).array() * own.tail(rows_);
    imbalance << radius_ - pairs.z.head(rows_).sum() + apart_.sum(),
        pairs.z.tail(rows_).sum() - radius_ - apart_.sum();
  }

  void follow(const Array& loss_step, const Array& q_step, const Eigen::Vector2d& step) override {
    const Array both = series_ * (step[0] - step[1]) - apart_;
    pairs.ds.resize(2 * rows_);
    pairs.dz.resize(2 * rows_);
    pairs.ds << loss_step - step[0], step[1] - loss_step;
    pairs.dz << both - loading.col(0).array() * q_step, both + loading.col(1).array() * q_step;
  }

  double priced_residual() const override { return 0; }

 private:
  double radius_;
  Index rows_;
  Array series_, apart_;
};

// The worst mean is the least of low + mean (T - low) / (1 - radius), with T >= low. The pairs are
// T - low with what each row's weight lacks of its cap. The second unknown is idle.
class TailAdversary final : public Adversary {
 public:
  TailAdversary(double radius, const Vector& weight, const Array& loss, double mu)
      : spare_(radius / (1 - radius)) {
    const double margin = loss.maxCoeff() - loss.minCoeff() + mu * double(weight.size()) / spare_;
    unknowns << loss.minCoeff() - margin, 0;
    pairs.s = loss - unknowns[0];
    pairs.z = spare_ * weight;
    loading.setZero(weight.size(), 2);
    loading.col(0).setOnes();
    stiffness << 0, 0, 0, 1;
  }

  void move_to(const Array&, const Array&) override { rate = pairs.z / pairs.s; }

  void aim() override {
    drift = -pairs.deficit / pairs.s;
    imbalance << spare_ - pairs.z.sum(), 0;
  }

  void follow(const Array& loss_step, const Array& q_step, const Eigen::Vector2d& step) override {
    pairs.ds = loss_step - step[0];
    pairs.dz = -q_step;
  }

  double priced_residual() const override { return 0; }

 private:
  double spare_;
};

}  // namespace

std::unique_ptr<Adversary> make_adversary(Ball ball, const Vector& weight, const Array& loss,
                                          double mu) {
  if (ball.divergence == Divergence::kTotalVariation) {
    return std::make_unique<VariationAdversary>(ball.radius, weight, loss, mu);
  }
  if (ball.divergence == Divergence::kCvar) {
    return std::make_unique<TailAdversary>(ball.radius, weight, loss, mu);
  }
  return std::make_unique<SmoothAdversary>(ball, weight, loss, mu);
}

}  // namespace wdro::decisions
