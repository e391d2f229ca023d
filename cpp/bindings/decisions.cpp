#include "bindings.hpp"
#include "wdro/decisions/interior.hpp"
#include "wdro/decisions/vertices.hpp"

namespace wdro::bindings {
namespace {

using IndexVector = Eigen::Matrix<Index, Eigen::Dynamic, 1>;
// Rows, columns, values and the constant.
using AffineFields = std::tuple<IndexVector, IndexVector, Vector, Vector>;

decisions::Affine to_affine(const AffineFields& fields, Index variables) {
  const auto& [rows, cols, values, constant] = fields;
  require(rows.size() == values.size() && cols.size() == values.size(), "shapes do not match");
  decisions::Affine map{{}, constant};
  for (Index k = 0; k < values.size(); ++k) {
    require(rows[k] >= 0 && rows[k] < constant.size() && cols[k] >= 0 && cols[k] < variables,
            "an entry lies outside its matrix");
    map.entries.push_back({rows[k], cols[k], values[k]});
  }
  return map;
}

py::tuple solve_decision(Vector cost, double offset, const AffineFields& constraints,
                         const IndexVector& kinds, const IndexVector& sizes, Index blocks,
                         Matrix samples, Vector weight, const AffineFields& outputs, Ball ball,
                         double accuracy, int steps, double seconds, int threads) {
  decisions::Program program;
  program.constraints = to_affine(constraints, cost.size());
  program.outputs = to_affine(outputs, cost.size());
  require(kinds.size() == sizes.size() && sizes.sum() == program.constraints.rows(),
          "the cones do not cover the rows");
  for (Index k = 0; k < kinds.size(); ++k) {
    require(kinds[k] >= 0 && kinds[k] <= 2 && (kinds[k] == 2 ? sizes[k] >= 1 : sizes[k] == 1),
            "no such cone");
    program.cones.push_back({decisions::ConeKind(kinds[k]), sizes[k]});
  }
  const Index per_piece = samples.cols() + blocks, total = program.outputs.rows();
  require(blocks > 0 && samples.cols() % blocks == 0 && total > 0 && total % per_piece == 0 &&
              weight.size() == samples.rows() && weight.size() > 0 && weight.minCoeff() > 0,
          "the pieces do not match the samples");
  program.cost = std::move(cost);
  program.offset = offset;
  program.blocks = blocks;
  program.pieces = total / per_piece;
  program.samples = std::move(samples);
  program.weight = std::move(weight);
  require(!ball.table, "a decision takes no tabulated divergence");
  program.ball = ball;

  decisions::Iterate found;
  {
    const py::gil_scoped_release release;
    Workers workers(threads, poll_signals);
    found = decisions::solve_by_interior_points(program, {accuracy, steps, seconds}, workers);
  }
  return py::make_tuple(found.x, found.constraint_multipliers, found.piece_multipliers, found.error,
                        found.steps);
}

Matrix walk_vertices(Matrix rows, Vector constant, Vector weight, const Matrix& costs) {
  require(rows.size() > 0 && constant.size() == rows.rows() && weight.size() == rows.rows() &&
              costs.rows() == rows.cols(),
          "shapes do not match");
  require((weight.array() >= 0).all(), "a weight is negative");
  const py::gil_scoped_release release;
  return decisions::walk_vertices({std::move(rows), std::move(constant), std::move(weight)}, costs,
                                  poll_signals);
}

}  // namespace

void bind_decisions(py::module_& module) {
  using namespace py::literals;
  module.def("solve_decision", solve_decision, "cost"_a, "offset"_a, "constraints"_a, "kinds"_a,
             "sizes"_a, "blocks"_a, "samples"_a, "weight"_a, "outputs"_a, "ball"_a, "accuracy"_a,
             "steps"_a, "seconds"_a, "threads"_a);
  module.def("walk_vertices", walk_vertices, "rows"_a, "constant"_a, "weight"_a, "costs"_a);
}

}  // namespace wdro::bindings
