#include "wdro/terms/penalty.hpp"

#include "wdro/tuning.hpp"

namespace wdro {
namespace {

class NormPenalty final : public Penalty {
 public:
  NormPenalty(Penalised penalised, double weight, double typical_slope, Index width)
      : Penalty(std::move(penalised), weight, typical_slope, width, 1), part_(parts_[0]) {}

  double value_at(const Vector& x) const override {
    return weight_ * penalised_.norm->dual(penalised_.extract(part_, x, true));
  }

  double gap() const override {
    const double attained = weight_ * part_.multiplier.dot(penalised_.extract(part_, x_, true));
    return (1 - kTuning.certificate.rounding) * value_at(x_) - attained;
  }

  double slope(double step) override {
    const Vector multiplier = penalised_.norm->project(shifted(part_, step));
    return weight_ * multiplier.dot(penalised_.extract(part_, direction_, false));
  }

  Vector gradient() override {
    part_.shifted = shifted(part_, 0);
    part_.multiplier = penalised_.norm->project(part_.shifted, &part_.jacobian);
    if (part_.predicted.size() > 0)
      penalised_.norm->temper(part_.shifted, part_.predicted, part_.jacobian);
    Vector gradient = Vector::Zero(x_.size());
    penalised_.scatter(part_, part_.multiplier, weight_, gradient);
    return gradient;
  }

  double movement() const override {
    return weight_ * (part_.multiplier - part_.anchor).squaredNorm() / sharpness_;
  }

  void add_hessian(Matrix& lower) override { add_part_hessian(part_, lower); }

  Vector hessian_times(const Vector& v) const override {
    Vector out = Vector::Zero(v.size());
    penalised_.scatter(part_, part_.jacobian * penalised_.extract(part_, v, false),
                       weight_ * sharpness_, out);
    return out;
  }

  void add_outline(Outline& outline) const override { add_part_outline(part_, outline); }

 private:
  Part& part_;
};

}  // namespace

std::unique_ptr<Penalty> norm_penalty(Penalised penalised, double weight, double typical_slope,
                                      Index width) {
  return std::make_unique<NormPenalty>(std::move(penalised), weight, typical_slope, width);
}

}  // namespace wdro
