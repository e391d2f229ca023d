#include "wdro/decisions/pieces.hpp"

#include <algorithm>

#include "wdro/linalg.hpp"

namespace wdro::decisions {

namespace {

constexpr Index kTileRows = 128;

Indices sorted_distinct(Indices items) {
  std::sort(items.begin(), items.end());
  items.erase(std::unique(items.begin(), items.end()), items.end());
  return items;
}

Index position_in(const Indices& sorted, Index item) {
  return std::lower_bound(sorted.begin(), sorted.end(), item) - sorted.begin();
}

void scatter_lower(const Matrix& part, const Indices& places, Matrix& lower) {
  for (Index j = 0; j < part.cols(); ++j) {
    for (Index i = j; i < part.rows(); ++i) lower(places[i], places[j]) += part(i, j);
  }
}

}  // namespace

Pieces::Pieces(const Program& program, Workers& workers)
    : program_(program),
      workers_(workers),
      rows_(program.samples.rows()),
      count_(program.pieces),
      width_(program.samples.cols() / program.blocks),
      blocks_(program.blocks, {{}, std::vector<std::vector<Affine::Entry>>(count_)}) {
  for (const auto& entry : program.outputs.entries) used_.push_back(entry.col);
  for (Index k = 0; k < extra_unknowns(); ++k) used_.push_back(program.cost.size() + k);
  used_ = sorted_distinct(used_);
  for (const auto& [row, col, value] : program.outputs.entries) {
    const Index piece = row / (width_ + 1), place = position_in(used_, col);
    Block& block = blocks_[piece / count_];
    block.variables.push_back(place);
    block.by_piece[piece % count_].push_back({row % (width_ + 1), place, value});
  }
  for (Block& block : blocks_) {
    block.variables = sorted_distinct(block.variables);
    for (auto& entries : block.by_piece) {
      for (auto& entry : entries) entry.col = position_in(block.variables, entry.col);
    }
  }
  values_ = evaluate(program.outputs.constant);
}

Array Pieces::evaluate(const Vector& outputs) const {
  Array values(length(blocks_) * count_ * rows_);
  workers_.each(Chunks(rows_, double(outputs.size())), [&](Index first, Index n) {
    for (Index piece = 0; piece < length(blocks_) * count_; ++piece) {
      const auto own = outputs.segment(piece * (width_ + 1), width_ + 1);
      auto out = values.segment(piece * rows_ + first, n).matrix();
      out.setConstant(own[width_]);
      out.noalias() +=
          program_.samples.block(first, piece / count_ * width_, n, width_) * own.head(width_);
    }
  });
  return values;
}

void Pieces::add_transposed(const Array& z, Vector& out) const {
  const Index size = program_.outputs.rows();
  const Vector sums = workers_.sum(Chunks(rows_, double(size)), [&](Index first, Index n) {
    Vector part(size);
    for (Index piece = 0; piece < length(blocks_) * count_; ++piece) {
      const auto own = z.segment(piece * rows_ + first, n).matrix();
      part.segment(piece * (width_ + 1), width_).noalias() =
          program_.samples.block(first, piece / count_ * width_, n, width_).transpose() * own;
      part[piece * (width_ + 1) + width_] = own.sum();
    }
    return part;
  });
  program_.outputs.add_transposed(sums, 1, out);
}

double Pieces::first_gap() const {
  Array z = Array::Zero(values_.size());
  double range = 0;
  for (Index b = 0; b < length(blocks_); ++b) {
    const ConstTable values = block_of(values_, b);
    for (Index i = 0, k = 0; i < rows_; ++i) {
      range += program_.weight[i] * (values.row(i).maxCoeff(&k) - values.row(i).minCoeff());
      for (Index l = 0; l < count_; ++l) {
        const bool is_top = values(i, l) == values(i, k);
        block_of(z, b)(i, l) = is_top ? program_.weight[i] : 0;
      }
    }
  }
  Vector gradient = program_.cost;
  add_transposed(z, gradient);
  return std::max(range, gradient.lpNorm<1>());
}

void Pieces::start(double mu) {
  q_ = program_.weight;
  top_.resize(rows_, length(blocks_));
  pairs_.s.resizeLike(values_);
  pairs_.z.resizeLike(values_);
  for (Index b = 0; b < length(blocks_); ++b) {
    const Array highest = block_of(values_, b).rowwise().maxCoeff(), lift = mu / q_;
    top_.col(b) = highest + lift;
    Table s = block_of(pairs_.s, b), z = block_of(pairs_.z, b);
    for (Index k = 0; k < count_; ++k) s.col(k) = highest - block_of(values_, b).col(k) + lift;
    z = s.inverse();
    z.colwise() *= Array(q_ / z.rowwise().sum());
  }
  if (extra_unknowns() > 0) {
    adversary_ = make_adversary(program_.ball, program_.weight, top_.rowwise().sum(), mu);
  }
}

void Pieces::move_to(const Vector& x) {
  values_ = evaluate(program_.outputs.times(x) + program_.outputs.constant);
  rate_ = pairs_.z / pairs_.s;
  residual_ = -values_ - pairs_.s;
  total_rate_.resizeLike(top_);
  steepest_.resize(top_.size());
  for (Index b = 0; b < length(blocks_); ++b) {
    block_of(residual_, b).colwise() += top_.col(b);
    const Table rate = block_of(rate_, b);
    total_rate_.col(b) = rate.rowwise().sum();
    for (Index i = 0; i < rows_; ++i) rate.row(i).maxCoeff(&steepest_[b * rows_ + i]);
  }
  if (adversary_) adversary_->move_to(top_.rowwise().sum(), q_);
}

double Pieces::priced_residual() const {
  return (pairs_.z * residual_.abs()).sum() + (adversary_ ? adversary_->priced_residual() : 0);
}

// The scatter is built one piece at a time about a running mean, so nothing large is subtracted.
Matrix Pieces::hessian_of_rows(Index first, Index n) const {
  const Index size = length(used_);
  Matrix lower = Matrix::Zero(size, size), part, mean, gradient, row_gradient, tile;
  for (Index top = first; top < first + n; top += kTileRows) {
    const Index rows = std::min(kTileRows, first + n - top);
    if (adversary_) row_gradient.setZero(rows, size);
    for (Index b = 0; b < length(blocks_); ++b) {
      const Block& block = blocks_[b];
      const Index count = length(block.variables);
      const bool is_whole = count == size;
      if (!is_whole) part.setZero(count, count);
      const auto rate = block_of(rate_, b).middleRows(top, rows);
      Array before = rate.col(0);
      for (Index k = 0; k < count_; ++k) {
        gradient.setZero(rows, count);
        for (const auto& [column, place, value] : block.by_piece[k]) {
          if (column == width_) {
            gradient.col(place).array() += value;
          } else {
            gradient.col(place) +=
                value * program_.samples.col(b * width_ + column).segment(top, rows);
          }
        }
        if (k == 0) {
          mean.swap(gradient);
          continue;
        }
        const Array share = rate.col(k) / (before + rate.col(k)), root = (share * before).sqrt();
        const bool needs_mean = adversary_ || k + 1 < count_;
        for (Index j = 0; j < count; ++j) {
          gradient.col(j) -= mean.col(j);
          if (needs_mean) mean.col(j).array() += share * gradient.col(j).array();
          gradient.col(j).array() *= root;
        }
        add_outer(is_whole ? lower : part, tile = gradient.transpose(), 1);
        before += rate.col(k);
      }
      if (!is_whole) scatter_lower(part, block.variables, lower);
      for (Index j = 0; adversary_ && j < count; ++j) {
        row_gradient.col(block.variables[j]) += mean.col(j);
      }
    }
    if (!adversary_) continue;
    // The row's t and its weight act as springs in series.
    row_gradient.rightCols(2) = -adversary_->loading.middleRows(top, rows);
    const Array softness = adversary_->rate.segment(top, rows).inverse() +
                           total_rate_.middleRows(top, rows).inverse().rowwise().sum();
    row_gradient.array().colwise() *= softness.rsqrt();
    add_outer(lower, tile = row_gradient.transpose(), 1);
  }
  return lower;
}

void Pieces::add_hessian(Matrix& lower) const {
  double row_cost = adversary_ ? std::pow(length(used_), 2) : 0;
  for (const Block& block : blocks_)
    row_cost += double(count_) * std::pow(length(block.variables), 2);
  const Matrix part = workers_.sum(Chunks(rows_, row_cost / 16, 4),
                                   [&](Index first, Index n) { return hessian_of_rows(first, n); });
  scatter_lower(part, used_, lower);
  if (adversary_) lower.bottomRightCorner(2, 2) += adversary_->stiffness;
}

void Pieces::aim(double mu, bool corrects) {
  pairs_.aim(mu, corrects);
  if (!adversary_) return;
  adversary_->pairs.aim(mu, corrects);
  adversary_->aim();
}

// dz_k = pull_k - D_k dt, and their sum is dq + shortfall. The piece of the largest D gets its dz
// from that sum, since its own formula would cancel.
void Pieces::respond(const Array& pull, const Eigen::ArrayXXd& shortfall, const Array& drift) {
  Eigen::ArrayXXd change(rows_, length(blocks_));
  for (Index b = 0; b < length(blocks_); ++b) {
    change.col(b) = (block_of(pull, b).rowwise().sum() - shortfall.col(b)) / total_rate_.col(b);
  }
  Array q_change = Array::Zero(rows_);
  if (adversary_) {
    const Array give = total_rate_.inverse().rowwise().sum(), &rate = adversary_->rate;
    q_change = (rate * change.rowwise().sum() + drift) / (1 + rate * give);
    change -= total_rate_.inverse().colwise() * q_change;
    q_step_ += q_change;
  }
  top_step_ += change;
  Array dz(rows_ * count_);
  for (Index b = 0; b < length(blocks_); ++b) {
    Table own = block_of(dz, 0);
    own = block_of(pull, b) - block_of(rate_, b).colwise() * change.col(b);
    for (Index i = 0; i < rows_; ++i) own(i, steepest_[b * rows_ + i]) = 0;
    const Array rest = q_change + shortfall.col(b) - own.rowwise().sum();
    for (Index i = 0; i < rows_; ++i) own(i, steepest_[b * rows_ + i]) = rest[i];
    block_of(pairs_.dz, b) += own;
  }
}

void Pieces::clear_step() {
  pairs_.dz.setZero(values_.size());
  top_step_.setZero(rows_, length(blocks_));
  q_step_.setZero(rows_);
  extra_step_.setZero();
  Eigen::ArrayXXd shortfall(rows_, length(blocks_));
  for (Index b = 0; b < length(blocks_); ++b) {
    shortfall.col(b) = q_ - block_of(pairs_.z, b).rowwise().sum();
  }
  respond(pairs_.deficit / pairs_.s - rate_ * residual_, shortfall,
          adversary_ ? adversary_->drift : Array());
}

void Pieces::add_step(const Vector& change) {
  Array drift;
  if (adversary_) {
    extra_step_ += change.tail(2);
    drift = -adversary_->rate * adversary_->loading.lazyProduct(change.tail(2)).array();
  }
  respond(rate_ * evaluate(program_.outputs.times(change)),
          Eigen::ArrayXXd::Zero(rows_, length(blocks_)), drift);
}

void Pieces::add_gradient_step(Vector& out) const {
  add_transposed(pairs_.dz, out);
  if (!adversary_) return;
  out.tail(2) += adversary_->stiffness * extra_step_ - adversary_->imbalance -
                 adversary_->loading.transpose().lazyProduct(q_step_.matrix());
}

void Pieces::finish_step() {
  pairs_.ds = (pairs_.deficit - pairs_.s * pairs_.dz) / pairs_.z;
  if (adversary_) adversary_->follow(top_step_.rowwise().sum(), q_step_, extra_step_);
}

double Pieces::gap_after(Lengths step) const {
  const bool is_still = step.primal == 0 && step.dual == 0;
  const auto gap = [&](const Pairs& pairs) {
    return is_still ? pairs.gap() : pairs.gap_after(step);
  };
  return gap(pairs_) + (adversary_ ? gap(adversary_->pairs) : 0);
}

Lengths Pieces::room() const {
  Lengths room = pairs_.room();
  if (adversary_) room.limit(adversary_->pairs.room());
  return room;
}

void Pieces::advance(Lengths step) {
  pairs_.advance(step);
  top_ += step.primal * top_step_;
  if (!adversary_) return;
  q_ = block_of(pairs_.z, 0).rowwise().sum();
  adversary_->unknowns += step.primal * extra_step_;
  adversary_->pairs.advance(step);
}

}  // namespace wdro::decisions
