#include "wdro/solver/solver.hpp"

#include <utility>

#include "bindings.hpp"

namespace wdro::bindings {
namespace {

using namespace py::literals;

bool all_below(const Indices& indices, Index end) {
  return std::all_of(indices.begin(), indices.end(), [&](Index j) { return j >= 0 && j < end; });
}

// pybind11 would turn a bare vector into a list.
struct BoundGroups {
  std::shared_ptr<const RowGroups> groups;
};

// From the rows of a CSR matrix.
BoundGroups make_groups(const Positions& starts, const Positions& rows, const Vector& weight) {
  require(starts.size() > 1 && starts[0] == 0 && rows.size() == weight.size(), "no groups");
  RowGroups groups;
  for (Index g = 0; g + 1 < starts.size(); ++g) {
    const Index first = starts[g], n = starts[g + 1] - first;
    require(n > 0 && first + n <= rows.size(), "a group needs a row");
    groups.push_back({Indices(&rows[first], &rows[first] + n), weight.segment(first, n)});
  }
  return {std::make_shared<const RowGroups>(std::move(groups))};
}

Program make_program(Objective objective, std::shared_ptr<Loss> loss, double lipschitz,
                     double loss_floor, std::shared_ptr<Norm> norm, Indices penalised,
                     Vector multiplier, double fixed, double weight, double flip_price, bool strict,
                     double typical_slope, bool has_new_loss, Ball ball,
                     std::shared_ptr<BoundGroups> groups) {
  require(length(penalised) == multiplier.size(), "one multiplier per penalised feature needed");
  const bool has_own_loss = objective == Objective::kRootMean || objective == Objective::kSoftmax;
  require(norm && has_own_loss == !loss, "the loss or the norm does not suit the objective");
  return {objective,
          std::move(loss),
          lipschitz,
          loss_floor,
          {std::move(norm), std::move(penalised), std::move(multiplier), fixed, strict},
          weight,
          flip_price,
          ball,
          1,
          typical_slope,
          has_new_loss,
          groups ? groups->groups : nullptr};
}

Data make_data(std::shared_ptr<Rows> rows, Vector mean, Vector variance, Indices features,
               bool intercept, Target kind, Vector target, double target_scale, Vector weight,
               double constant_score, double typical_change) {
  require(rows && target.size() == rows->rows() && weight.size() == rows->rows() &&
              mean.size() == rows->cols() && variance.size() == rows->cols() &&
              all_below(features, rows->cols()),
          "shapes do not match X");
  return {rows,
          {1, std::move(mean), std::move(variance)},
          std::move(features),
          intercept,
          kind,
          std::move(target),
          target_scale,
          std::move(weight),
          constant_score,
          typical_change};
}

Polyhedron make_polyhedron(Indices starts, Indices columns, Vector values, Vector constant,
                           Index equations) {
  require(length(starts) == constant.size() + 1 && starts[0] == 0 &&
              starts.back() == values.size() && length(columns) == values.size() &&
              equations >= 0 && equations <= constant.size(),
          "the shapes of the constraints do not match");
  for (Index i = 0; i < constant.size(); ++i) {
    require(starts[i] < starts[i + 1] && starts[i + 1] <= values.size(), "a row needs an entry");
    for (Index k = starts[i]; k < starts[i + 1]; ++k) {
      require(values[k] != 0 && (k == starts[i] || columns[k - 1] < columns[k]),
              "a row needs nonzero entries in ascending columns");
    }
  }
  return {std::move(starts), std::move(columns), std::move(values), std::move(constant), equations};
}

// Leaves Python's object empty, which saves a copy of its long vectors.
Data take(Data& data) {
  require(bool(data.rows), "the data have been used");
  return std::move(data);
}

void check_fits(const Program& program, Index features, Index rows) {
  require(all_below(program.penalised.unknown, features), "no such feature to penalise");
  if (!program.groups) return;
  for (const RowGroup& group : *program.groups) require(all_below(group.rows, rows), "no such row");
}

using Ask = std::function<std::optional<RowMatrix>(Request, Index most)>;

// Keeps the solver's state from one solve to the next, and its threads until they are dismissed.
class BoundSolver {
 public:
  // `remote` has the number of rows in the partitions, and the most that may be gathered.
  BoundSolver(Data& data, int threads, const std::optional<std::pair<Index, Index>>& remote,
              const std::optional<Polyhedron>& constraints)
      : features_(length(data.features)),
        rows_(remote ? 0 : data.weight.size()),
        workers_(threads, poll_signals) {
    Data own = take(data);
    require(!constraints || all_below(constraints->columns, features_ * frame_of(own).classes),
            "no such coefficient to constrain");
    std::optional<Partitions> partitions;
    if (remote) {
      partitions = {remote->first, remote->second,
                    [this](const Request& request, Index most) { return (*ask_)(request, most); }};
    }
    const py::gil_scoped_release release;
    solver_.emplace(std::move(own), workers_, partitions, constraints.value_or(Polyhedron()));
    workers_.dismiss();
  }

  void dismiss_threads() { workers_.dismiss(); }

  bool is_feasible() const { return solver_->is_feasible(); }

  Result solve(const Program& program, double tolerance, int step_limit, double seconds,
               bool check_minimiser, bool is_trial, const std::function<void(double)>& report,
               const Ask& ask) {
    const Deadline deadline = Deadline::clock::now() + Deadline::duration(seconds);
    require(is_feasible(), "no coefficients meet the constraints");
    check_fits(program, features_, rows_);
    // The solver lets go of the last program during this call, and a plugin needs the GIL for that.
    const Program last = std::exchange(program_, program);
    ask_ = &ask;
    const py::gil_scoped_release release;
    return solver_->solve(program,
                          {tolerance, step_limit, check_minimiser, report, deadline, is_trial});
  }

 private:
  Index features_, rows_;  // the rows that a group may name
  Workers workers_;
  std::optional<Solver> solver_;
  Program program_;
  const Ask* ask_ = nullptr;
};

using RequestFields = std::tuple<int, Index, double, double, Matrix, Vector, double>;

RequestFields to_fields(const Request& r) {
  return {int(r.kind), r.frame.classes, r.frame.target_center, r.frame.typical_argument,
          r.points,    r.sizes,         r.mean_row_length};
}

RowMatrix answer_fields(const RequestFields& fields, Data& data, const Program& program) {
  const auto& [kind, classes, center, typical, points, sizes, row_length] = fields;
  const Request request{Request::Kind(kind), {classes, center, typical}, points, sizes, row_length};
  Data own = take(data);
  check_fits(program, length(own.features), 0);
  const py::gil_scoped_release release;
  Workers workers(1, poll_signals);
  return answer(request, std::move(own), program, workers);
}

Vector worst_of(Ball ball, const Vector& loss, const Vector& weight) {
  require(loss.size() == weight.size() && loss.allFinite() && weight.sum() > 0,
          "one finite loss per weight needed");
  const py::gil_scoped_release release;
  Workers workers(1, poll_signals);
  return worst_weights(ball, loss, weight, workers);
}

std::shared_ptr<DivergenceTable> make_table(const Vector& score, const Vector& density,
                                            const Vector& phi, const Vector& conjugate) {
  const Index cells = score.size() - 1;
  require(cells > 0 && density.size() == cells + 1 && phi.size() == cells + 1 &&
              conjugate.size() == cells + 1 && (score + density + phi + conjugate).allFinite(),
          "four finite numbers per node needed");
  require((score.tail(cells).array() > score.head(cells).array()).all() &&
              (density.tail(cells).array() > density.head(cells).array()).all(),
          "the nodes must rise");
  return std::make_shared<DivergenceTable>(score, density, phi, conjugate);
}

Vector pulled_inside(Ball ball, Vector q, const Vector& weight) {
  require(q.size() == weight.size(), "one share per weight needed");
  Workers alone(1, [] {});
  pull_into_ball(ball, weight, q, alone);
  return q;
}

}  // namespace

void bind_solver(py::module_& module) {
  py::enum_<Objective>(module, "Objective", py::module_local())
      .value("mean", Objective::kMean)
      .value("root_mean", Objective::kRootMean)
      .value("label_flip", Objective::kLabelFlip)
      .value("worst_shift", Objective::kWorstShift)
      .value("reweighted", Objective::kReweighted)
      .value("softmax", Objective::kSoftmax);
  py::enum_<Target>(module, "Target", py::module_local())
      .value("residual", Target::kResponse)
      .value("margin", Target::kSign)
      .value("multiclass", Target::kClass)
      .value("linked", Target::kLinked);
  py::enum_<Divergence>(module, "Divergence", py::module_local())
      .value("kullback_leibler", Divergence::kKullbackLeibler)
      .value("chi_square", Divergence::kChiSquare)
      .value("total_variation", Divergence::kTotalVariation)
      .value("cvar", Divergence::kCvar);
  py::class_<Ball>(module, "Ball", py::module_local())
      .def(py::init<Divergence, double>(), "divergence"_a, "radius"_a)
      .def("worst_weights", worst_of, "loss"_a, "weight"_a)
      .def("pulled_inside", pulled_inside, "q"_a, "weight"_a);
  using SharedTable = std::shared_ptr<DivergenceTable>;
  py::class_<DivergenceTable, SharedTable>(module, "DivergenceTable", py::module_local())
      .def(py::init(&make_table), "score"_a, "density"_a, "phi"_a, "conjugate"_a)
      .def(
          "ball",
          [](SharedTable table, double radius) {
            return Ball{Divergence::kTabulated, radius, table};
          },
          "radius"_a);
  py::class_<BoundGroups, std::shared_ptr<BoundGroups>>(module, "RowGroups", py::module_local())
      .def(py::init(&make_groups), "starts"_a, "rows"_a, "weight"_a);
  py::class_<Program>(module, "Program", py::module_local())
      .def(py::init(&make_program), "objective"_a, "loss"_a, "lipschitz"_a, "loss_floor"_a,
           "norm"_a, "penalised"_a, "multiplier"_a, "fixed"_a, "weight"_a, "flip_price"_a,
           "strict"_a, "typical_slope"_a, "has_new_loss"_a, "ball"_a = Ball(),
           "groups"_a = py::none());
  py::class_<Polyhedron>(module, "Polyhedron", py::module_local())
      .def(py::init(&make_polyhedron), "starts"_a, "columns"_a, "values"_a, "constant"_a,
           "equations"_a);
  py::enum_<Algorithm>(module, "Algorithm", py::module_local())
      .value("variation_screening", Algorithm::kVariationScreening)
      .value("interior_point", Algorithm::kInteriorPoint)
      .value("working_sets", Algorithm::kWorkingSets)
      .value("screening", Algorithm::kScreening)
      .value("rounds", Algorithm::kRounds);
  py::class_<Try>(module, "Try", py::module_local())
      .def_readonly("algorithm", &Try::algorithm)
      .def_readonly("gap", &Try::gap)
      .def_readonly("seconds", &Try::seconds);
  py::class_<Result>(module, "Result", py::module_local())
      .def_property_readonly("coef", [](const Result& result) { return result.model.coef; })
      .def_property_readonly("intercept",
                             [](const Result& result) { return result.model.intercept; })
      .def_readonly("objective", &Result::objective)
      .def_readonly("lower_bound", &Result::lower_bound)
      .def_readonly("highest_bound", &Result::highest_bound)
      .def_readonly("close_fit", &Result::close_fit)
      .def_readonly("tries", &Result::tries)
      .def_readonly("mixture", &Result::mixture)
      .def_readonly("steps", &Result::steps)
      .def_readonly("has_minimiser", &Result::has_minimiser);
  py::class_<Data>(module, "Data", py::module_local())
      .def(py::init(&make_data), "rows"_a, "mean"_a, "variance"_a, "features"_a, "intercept"_a,
           "kind"_a, "target"_a, "target_scale"_a, "weight"_a, "constant_score"_a,
           "typical_change"_a);
  // A request travels as plain fields, since a worker may run another instruction set's module.
  py::class_<Request>(module, "Request", py::module_local())
      .def_property_readonly("is_band",
                             [](const Request& r) { return r.kind == Request::Kind::kBand; })
      .def_property_readonly("fields", to_fields);
  module.def("answer", answer_fields, "fields"_a, "data"_a, "program"_a);
  py::class_<BoundSolver>(module, "Solver", py::module_local())
      .def(py::init<Data&, int, const std::optional<std::pair<Index, Index>>&,
                    const std::optional<Polyhedron>&>(),
           "data"_a, "threads"_a, "remote"_a, "constraints"_a)
      .def("dismiss_threads", &BoundSolver::dismiss_threads)
      .def_property_readonly("is_feasible", &BoundSolver::is_feasible)
      .def("solve", &BoundSolver::solve, "program"_a, "tolerance"_a, "step_limit"_a, "seconds"_a,
           "check_minimiser"_a, "is_trial"_a, "report"_a, "ask"_a);
}

}  // namespace wdro::bindings
