#pragma once

#include "wdro/decisions/adversary.hpp"

namespace wdro::decisions {

// The risk, as t_bi >= f_bik(x) with slacks s and multipliers z, where sum_k z_bik = q_i. Each t is
// eliminated within its row: with D = z / s, the row adds to the Hessian the D-weighted scatter of
// its pieces' gradients about their mean. So the Newton system has the size of x, however many rows
// there are. A divergence ball adds two unknowns, which follow x.
class Pieces {
 public:
  Pieces(const Program& program, Workers& workers);
  // How much is at stake at x = 0: the mean range of the pieces, and the size of the gradient.
  double first_gap() const;
  void start(double mu);
  Index extra_unknowns() const { return program_.ball.radius > 0 ? 2 : 0; }

  void move_to(const Vector& x);
  // By block, then piece, then row.
  const Array& multipliers() const { return pairs_.z; }
  double value() const { return (pairs_.z * values_).sum(); }
  double size() const { return (pairs_.z * values_.abs()).sum(); }
  double priced_residual() const;
  // out += sum z grad f
  void add_gradient(Vector& out) const { add_transposed(pairs_.z, out); }
  void add_hessian(Matrix& lower) const;

  void aim(double mu, bool corrects);
  // Sets the step to what it is for no change of the unknowns, and adds the response to a change.
  void clear_step();
  void add_step(const Vector& change);
  // Adds what the step does to the gradient, and the residuals of the adversary's two equations.
  void add_gradient_step(Vector& out) const;
  void finish_step();

  Index degree() const { return pairs_.s.size() + (adversary_ ? adversary_->pairs.s.size() : 0); }
  double gap_after(Lengths step) const;
  Lengths room() const;
  void advance(Lengths step);

 private:
  using Table = Eigen::Map<Eigen::ArrayXXd>;
  using ConstTable = Eigen::Map<const Eigen::ArrayXXd>;
  // The entries of one block's outputs, with their columns numbered within `variables`.
  struct Block {
    Indices variables;
    std::vector<std::vector<Affine::Entry>> by_piece;
  };

  Table block_of(Array& all, Index b) const { return {&all[b * rows_ * count_], rows_, count_}; }
  ConstTable block_of(const Array& all, Index b) const {
    return {&all[b * rows_ * count_], rows_, count_};
  }
  Array evaluate(const Vector& outputs) const;
  void add_transposed(const Array& z, Vector& out) const;
  Matrix hessian_of_rows(Index first, Index n) const;
  // `pull` is what dz would be if no t moved, and `shortfall` what each sum of z lacks.
  void respond(const Array& pull, const Eigen::ArrayXXd& shortfall, const Array& drift);

  const Program& program_;
  Workers& workers_;
  Index rows_, count_, width_;
  std::vector<Block> blocks_;
  Indices used_;  // the unknowns that any piece or the adversary has
  std::unique_ptr<Adversary> adversary_;

  Pairs pairs_;
  Array values_, residual_, rate_, q_, q_step_;
  Eigen::ArrayXXd top_, top_step_, total_rate_;  // t and the sum of D, with a column per block
  Indices steepest_;                             // for each of those, the piece of the largest D
  Eigen::Vector2d extra_step_;
};

}  // namespace wdro::decisions
