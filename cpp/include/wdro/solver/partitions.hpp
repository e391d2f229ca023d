// Rows that lie elsewhere, in partitions. No partition keeps anything between passes: a request
// carries all that is needed to answer it, so a lost answer can simply be computed again.
#pragma once

#include "wdro/solver/bands.hpp"
#include "wdro/solver/coordinates.hpp"
#include "wdro/solver/program.hpp"

namespace wdro {

struct Request {
  enum class Kind {
    kValue,        // the exact risk at the one point
    kDerivatives,  // of the smoothed risk at the last point; earlier rounds ended at the others
    kBand,         // the rows that are near a kink at any point, or change their piece
  };
  Kind kind;
  Frame frame;
  Matrix points;  // one per column
  Vector sizes;   // for each point, its sharpness or its reach
  double mean_row_length = 1;
};

// One partition's part of the answer. Those of a band are stacked, and the others added.
RowMatrix answer(const Request& request, Data partition, Program program, Workers& workers);

struct Partitions {
  Index rows;
  Index most_gathered;
  // One pass. It gives nothing for a band of more than `most` rows.
  std::function<std::optional<RowMatrix>(const Request&, Index most)> ask;
};

// A risk over all partitions. `local` is a subsample, which serves only for estimates of size.
class RemoteRisk final : public Risk, public Bands {
 public:
  RemoteRisk(const Sample& local, const Partitions& partitions, const Program& program,
             Frame frame);

  double value_at(const Vector& x) const override;
  Minorant minorant() const override;
  void move_to(const Vector& x) override;
  void aim(const Vector& direction) override;
  double slope(double step) override;
  void advance(double step) override;
  Vector gradient() override;
  double movement() const override;
  void add_hessian(Matrix& lower) override { lower += hessian(); }
  Vector hessian_times(const Vector& v) const override;
  void add_outline(Outline& outline) const override;
  void reanchor() override;

  Index rows() const override { return partitions_.rows; }
  Index most_kept() const override { return partitions_.most_gathered; }
  Index curved_rows() const override;
  double exact_risk() const override { return value_at(x_); }
  void mark(double reach) override;
  void widen(double reach) override;
  std::optional<Band> gather(Index most) override;

 private:
  void evaluate(const Vector& x);
  Matrix hessian() const { return derivatives_.topRows(x_.size()); }

  const Partitions& partitions_;
  const Program& program_;
  Scales scales_;
  Request history_, marks_;
  Vector x_, direction_;
  // The last pass, and where it was made.
  RowMatrix derivatives_;
  Vector totals_, evaluated_at_;
  double evaluated_sharpness_ = 0;
};

}  // namespace wdro
