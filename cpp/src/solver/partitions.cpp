#include "wdro/solver/partitions.hpp"

#include <numeric>

namespace wdro {
namespace {

// Derivatives travel as the Hessian's rows, the gradient's row, and then a row for each of these.
enum Total { kTangentValue, kGap, kSquaredSlope, kMovement, kCurvedRows, kTotals };
// The rows of a band travel with these after their features.
enum BandColumn { kOffset, kSign, kWeight, kBandColumns };

void append(Request& request, const Vector& x, double size) {
  request.points.conservativeResize(x.size(), request.points.cols() + 1);
  request.sizes.conservativeResize(request.points.cols());
  request.points.rightCols(1) = x;
  request.sizes.tail(1).setConstant(size);
}

// Each round's multipliers follow from those before, so they are found again from the start.
RowMatrix derivatives(const Request& request, Risk& risk) {
  const Index size = request.points.rows();
  RowMatrix out = RowMatrix::Zero(size + 1 + kTotals, size);
  for (Index round = 0; round < request.points.cols(); ++round) {
    if (round > 0) risk.reanchor();
    risk.move_to(request.points.col(round));
    risk.set_sharpness(request.sizes[round]);
    out.row(size) = risk.gradient();
  }
  Matrix hessian = Matrix::Zero(size, size);
  risk.add_hessian(hessian);
  out.topRows(size) = hessian;
  const Minorant minorant = risk.minorant();
  const auto* mean = dynamic_cast<const MeanRisk*>(&risk);
  out.col(0).tail(kTotals) << minorant.value, minorant.gap,
      minorant.slope_size * minorant.slope_size, risk.movement(),
      mean ? double(mean->curved_rows()) : 0;
  return out;
}

RowMatrix band(const Request& request, const Sample& sample, const Program& program,
               const Scales& scales) {
  const Vector lengths = sample.row_lengths();
  const PieceFinder finder{
      sample, lengths, *program.loss, program.lipschitz, scales.slope, request.mean_row_length};
  RowLabels labels;
  Vector argument(sample.size());
  for (Index k = 0; k < request.points.cols(); ++k) {
    sample.multiply(request.points.col(k), argument, true);
    const RowLabels pieces = finder.pieces(argument, request.sizes[k]);
    if (k == 0) labels = pieces;
    keep_differences(labels, pieces);
  }
  ClusterSums sums;
  const Sample merged = sample.aggregate(labels, sums);
  const Index width = sample.features();
  Indices features(width);
  std::iota(features.begin(), features.end(), 0);
  Matrix out(merged.size(), width + kBandColumns);
  merged.copy_columns(features, out.leftCols(width));
  out.col(width + kOffset) = merged.offset();
  out.col(width + kWeight) = merged.weight();
  for (Index i = 0; i < merged.size(); ++i) {
    out(i, width + kSign) = merged.has_signs() && merged.is_negated(i) ? -1 : 1;
  }
  out.leftCols(width).array().colwise() *= out.col(width + kSign).array();
  return out;
}

}  // namespace

RowMatrix answer(const Request& request, Data partition, Program program, Workers& workers) {
  const Coordinates coordinates(partition, request.frame);
  const Sample sample = coordinates.sample(std::move(partition), workers);
  program.penalised = coordinates.to_unknowns(std::move(program.penalised));
  program.classes = request.frame.classes;
  const Index unknowns = sample.width() * program.classes + program.has_bound();
  if (request.points.rows() != unknowns)
    throw std::invalid_argument("the partition has other columns");
  const Scales scales = program.scales(request.frame.typical_argument);
  if (request.kind == Request::Kind::kBand) return band(request, sample, program, scales);
  const auto risk = program.risk(sample, scales);
  if (request.kind == Request::Kind::kDerivatives) return derivatives(request, *risk);
  return RowMatrix::Constant(1, 1, risk->value_at(request.points.col(0)));
}

RemoteRisk::RemoteRisk(const Sample& local, const Partitions& partitions, const Program& program,
                       Frame frame)
    : Risk(local, program.classes),
      partitions_(partitions),
      program_(program),
      scales_(program.scales(frame.typical_argument)),
      history_{Request::Kind::kDerivatives, frame, {}, {}},
      marks_{Request::Kind::kBand, frame, {}, {}, local.weight().dot(local.row_lengths())} {}

double RemoteRisk::value_at(const Vector& x) const {
  if (evaluated_at_.size() > 0 && x == evaluated_at_) return totals_[kTangentValue] + totals_[kGap];
  return partitions_.ask({Request::Kind::kValue, history_.frame, x, {}}, 0).value()(0, 0);
}

void RemoteRisk::evaluate(const Vector& x) {
  if (sharpness_ == evaluated_sharpness_ && x == evaluated_at_) return;
  Request request = history_;
  append(request, x, sharpness_);
  derivatives_ = partitions_.ask(request, 0).value();
  totals_ = derivatives_.col(0).tail(kTotals);
  evaluated_at_ = x;
  evaluated_sharpness_ = sharpness_;
}

Minorant RemoteRisk::minorant() const {
  return {totals_[kTangentValue], totals_[kGap], std::sqrt(totals_[kSquaredSlope])};
}

void RemoteRisk::move_to(const Vector& x) { x_ = x; }

void RemoteRisk::aim(const Vector& direction) { Risk::aim(direction_ = direction); }

// A trial step is a full pass, so the step that is accepted needs no other.
// In the first round, a step that keeps most curved rows curved needs none until it is taken.
double RemoteRisk::slope(double step) {
  const double move = step * std::sqrt(change_.col(0).cwiseAbs2().dot(sample_.weight()));
  const bool is_quadratic = history_.points.size() == 0 && x_ == evaluated_at_ &&
                            curved_rows() > kTuning.partitions.curved_per_unknown * x_.size() &&
                            move * sharpness_ < kTuning.partitions.most_move * scales_.slope;
  if (is_quadratic) {
    return direction_.dot(derivatives_.row(x_.size()).transpose() +
                          step * hessian_times(direction_));
  }
  evaluate(x_ + step * direction_);
  return derivatives_.row(x_.size()).dot(direction_);
}

void RemoteRisk::advance(double step) { x_ = Vector(x_ + step * direction_); }

Vector RemoteRisk::gradient() {
  evaluate(x_);
  return derivatives_.row(x_.size());
}

double RemoteRisk::movement() const { return totals_[kMovement]; }

Index RemoteRisk::curved_rows() const { return Index(totals_[kCurvedRows]); }

Vector RemoteRisk::hessian_times(const Vector& v) const {
  return hessian().selfadjointView<Eigen::Lower>() * v;
}

void RemoteRisk::add_outline(Outline& outline) const {
  outline.unknowns.diagonal += hessian().diagonal();
  outline.is_diagonal = true;
}

void RemoteRisk::reanchor() {
  append(history_, evaluated_at_, evaluated_sharpness_);
  evaluated_sharpness_ = 0;
}

void RemoteRisk::mark(double reach) {
  marks_.points.resize(0, 0);
  widen(reach);
}

void RemoteRisk::widen(double reach) { append(marks_, x_, reach); }

std::optional<Band> RemoteRisk::gather(Index most) {
  auto found = partitions_.ask(marks_, most);
  if (!found) return std::nullopt;
  const auto rows = std::make_shared<const RowMatrix>(std::move(*found));
  const Index width = sample_.features();
  Columns columns{Indices(width), Vector::Ones(width), sample_.width() > width};
  std::iota(columns.source.begin(), columns.source.end(), 0);
  Sample merged(dense_rows(rows->data(), rows->rows(), width, rows->cols(), true, rows), columns,
                rows->col(width + kOffset), rows->col(width + kSign), rows->col(width + kWeight),
                sample_.workers());

  const auto risk = program_.risk(merged, scales_);
  risk->move_to(evaluated_at_);
  risk->set_sharpness(sharpness_);
  risk->gradient();
  Vector anchor = static_cast<const MeanRisk&>(*risk).multiplier();
  return Band{std::move(merged), rows->rows(), std::move(anchor), {}};
}

}  // namespace wdro
