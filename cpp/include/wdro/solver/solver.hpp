#pragma once

#include "wdro/solver/partitions.hpp"
#include "wdro/solver/screening.hpp"

namespace wdro {

struct Settings {
  double tolerance = 1e-6;
  int step_limit = 3000;
  bool check_minimiser = false;
  std::function<void(double gap)> report;
  Deadline deadline = kNever;
  // A trial ends once its estimated gap is small enough. Its lower bound proves nothing.
  bool is_trial = false;
};

enum class Algorithm { kVariationScreening, kInteriorPoint, kWorkingSets, kScreening, kRounds };

// Each algorithm but the last of a solve fell short.
struct Try {
  Algorithm algorithm;
  double gap, seconds;
};

struct Result {
  Model model;
  double objective = 0;
  double lower_bound = 0;
  double close_fit = 0;  // the gap is relative to the objective, or to this if larger
  int steps = 0;
  bool has_minimiser = true;
  double highest_bound = 0;  // of any that was found. Above the objective, it was discarded.
  std::vector<Try> tries;
  Vector mixture;  // the share of each of the program's groups
};

// Solves programs on one data set. Each solve starts from the one before, which makes a sequence of
// radii or of quantiles cheap.
class Solver {
 public:
  // With `partitions`, `data` is a subsample of their rows, with the moments of them all.
  // `constraints` are on the model's coefficients, one class after another, in the data's units.
  Solver(Data data, Workers& workers, std::optional<Partitions> partitions = std::nullopt,
         Polyhedron constraints = {});
  // Whether any coefficients were found that meet the constraints. `solve` needs that.
  bool is_feasible() const { return origin_.has_value(); }
  // The program's multipliers apply to coefficients in units of the target's scale.
  Result solve(Program program, const Settings& settings);

 private:
  Start first_estimate(const Program& program, const Scales& scales, Penalty& penalty,
                       Effort& effort);
  void prepare_risk(const Program& program, const Scales& scales);
  bool may_screen(const Program& program) const;
  bool may_screen_variation(const Program& program) const;
  PieceFinder piece_finder(const Scales& scales) const;
  // One that takes no round on all rows, and one that works on few rows or few columns.
  std::optional<Algorithm> algorithm_apart() const;
  std::optional<Algorithm> shortcut() const;
  // True if it met the tolerance. Otherwise it may have improved `start`.
  bool run(Algorithm algorithm, Lagrangian& method, double tolerance, Start& start, Bounds& bounds);
  // False if the solve showed that no minimiser exists.
  bool solve_directly(Lagrangian& method, const Settings& settings, Bounds& bounds) const;
  // Offers x, which meets the constraints, with the least bound t that it allows.
  void offer(const Vector& x, Bounds& bounds) const;
  void clear_dust(const Scales& scales, double tolerance, Bounds& bounds) const;
  // The objective of the model that is returned for the best point.
  double final_objective(const Lagrangian& method, const Bounds& bounds) const;

  Coordinates coordinates_;
  Sample sample_;
  std::optional<Partitions> partitions_;
  Index rows_;
  Vector row_lengths_;
  ConstraintTerm constraints_;
  std::optional<Vector> origin_;  // the feasible point near zero, without the bound t

  // What the last solve left: its end point, first sharpness, and multipliers.
  std::optional<Start> previous_;
  Program program_;
  std::shared_ptr<Risk> risk_;
  std::unique_ptr<Penalty> penalty_;
  std::shared_ptr<WideSystem> wide_;
  std::shared_ptr<Bands> bands_;  // null unless the risk can be screened
};

}  // namespace wdro
