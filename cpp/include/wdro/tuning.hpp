// The solver's tuning constants. Only those under `certificate` bear on whether a bound is true;
// the others decide how fast it is reached. docs/solver.md defines the terms.
#pragma once

#include "wdro/types.hpp"

namespace wdro {

struct Tuning {
  struct {
    // A sum over rows cannot be made exactly zero in floating point. Within this fraction of the
    // size of its terms, an entry of the gradient counts as zero.
    double gradient_allowance = 1e-11;
    // At an exact fit the terms vanish too, so this share of a typical slope is added to them.
    double least_term_size = 1e-3;
    // A bound may exceed an objective by this fraction, plus what the allowance explains, and never
    // by more than the second. Beyond that it is wrong, and is discarded.
    double usual_excess = 1e-9, most_excess = 1e-7;
    // The rounding error of an objective, relative to its size.
    double rounding = 16 * kEpsilon;
    // An exact fit has no relative gap. Below this share of a typical loss, gaps are absolute.
    double close_fit = 1e-6;
    // The rounding of an objective that exceeds a typical loss by more than this is not forgiven.
    double most_objective_ratio = 1e6;
    // Rounding the intercept is worth a new pass if it could change the objective by this fraction.
    double visible_change = 1e-13;
    // A loss that states no floor is given one this many typical losses down: safe in practice.
    double guessed_floor_depth = 1e3;
  } certificate;

  // In units of slope / argument, at which the smoothed kink is as wide as a typical residual.
  struct {
    double blunt = 0.3;  // at the start the kink spans most residuals, so every row has curvature
    double most_per_blunt = 1e16;  // a narrower kink is below the rounding of a residual
    // A round that took few steps was easy, and the next can be that much harder.
    int easy_steps = 2, usual_steps = 10;
    double easy_growth = 6, usual_growth = 4, hard_growth = 2;
    // A term whose gap is this far below the other's waits, since sharpening it only adds steps...
    double lead = 100;
    double most_apart = 1e4;  // ...until the two differ by this, which strains the Newton system
    // Rounding errors in the multipliers grow with the sharpness, and good anchors need less of it.
    double retreat = 8;
    double least_of_classes = 1e-4;  // of blunt, for the penalty: their risk may be that flat
    // If zeroing small coefficients cost too much, a sharper penalty leaves them smaller.
    double risk_growth_for_zeros = 2, penalty_growth_for_zeros = 10;
    double penalty_round_growth = 4;  // as in a usual round
    // A light penalty is sharpened towards the risk's curvature, but a vanishing one cannot be.
    double most_light_penalty_factor = 30;
  } sharpness;

  struct {
    int most = 100;        // leaves room for four restarts
    int per_restart = 20;  // by then rounding errors, not the anchors, are what is in the way
    int most_steps = 50;   // a round that needs more gains more from new anchors
    // A round is minimised once the decrement is this share of what the round achieves.
    double accuracy = 0.1;
    // A small decrement may only mean that a kink blocks the way, so the squared gradient must be
    // below this share of sharpness * accuracy too, unless the decrement is negligible.
    double flatness = 0.05;
    double negligible_decrement = 1e-6;  // of the decrease that matters: rounding noise
    // Polishing stops after this many negligible steps that did not shrink the gradient this much.
    int most_stalls = 4;
    double gradient_progress = 0.5;
  } round;

  // In units of |gradient| / argument, so that a singular direction moves 1 / damping residuals.
  struct {
    double usual = 0.01;     // a hundred residuals: the line search can shorten that cheaply
    double of_trial = 1e-9;  // it stops early, so its first steps must see the weak directions
    double least = 1e-12;    // never zero, from which it could not grow again
    // A step that was cut to below this overshot, and the next is damped this much more.
    double short_step = 0.3, growth = 4;
    double relief = 2;  // a full step divides it by this times its length
    // No step at all means that rounding errors in a flat direction have swamped the real one.
    double null_step = 1e-9, null_step_growth = 1e3;
    double most = 1e7;  // by then the step is one of gradient descent
  } damping;

  // Slopes are in units of the size of the slope at the start.
  struct {
    double steep = -0.3;  // below this, enough descent is left to try a longer step
    // Longer steps follow the secant, within factors that keep both the trials and the bracket few.
    double least_growth = 2, most_growth = 16;
    double longest = 1e6;  // where no minimiser exists the slope never flattens
    double turned = 0.02;  // up to this, the overshoot is not worth another trial
    double aim = 0.05;     // slopes from -2 aim to 0 are accepted: close, and surely a descent
  } line_search;

  struct {
    Index largest_dense = 6000;  // the largest that is written out: its matrix takes 290 MB
    // Costs are counted in reads of an entry of a dense X. A blocked product does this many flops
    // in that time, and an iteration's vector operations cost this much per row and per unknown.
    double flops_per_read = 10, work_per_row = 20, work_per_unknown = 40;
    double work_per_gram_entry = 6;  // to copy and scale it, before the product
    double steps_per_solve = 20;     // over which the matrix that is stored for wide data is spread
    double work_per_cell = 20;       // to clear, fill and copy an entry of the Hessian
    // Conjugate gradients go first if a direct step costs this many iterations. They give way once
    // they have cost this many direct steps, in one step or in all.
    double iterations_per_direct = 25, most_directs_per_step = 4, most_directs_spent = 15;
    double least_step_share = 0.1;  // of a direct step, which each of theirs counts for at least
    // Woodbury's identity has overheads, so it needs this many unknowns, and this many per row.
    Index least_wide = 150;
    double wide_ratio = 1.5;
    // The least damping, relative to one row's curvature. Cholesky needs only the rounding covered;
    // Woodbury's identity loses digits in proportion to the inverse.
    double least_dense_damping = 1e-15, least_wide_damping = 1e-9;
    // Each diagonal entry is raised by this share, which covers its own rounding.
    double dense_ridge = 1e-14, wide_ridge = 1e-12;
    // A failed factorisation is tried again with these factors, until the ridge dominates.
    int tries = 12;
    double dense_ridge_growth = 30, dense_damping_growth = 4, wide_damping_growth = 100;
    // Conjugate gradients. Woodbury's preconditioner misses only a few rank-one terms, so a few
    // steps are exact; with the diagonal alone, a rough direction is the better bargain.
    double refined_tolerance = 1e-6, rough_tolerance = 1e-2;
    int refined_steps = 20, rough_steps = 1000;
    // A column with less of the typical squared multiplier would swamp the stored matrix.
    double least_shape = 1e-4;
    double same_level = 1e-13;   // a correction to the stored matrix below this share is rounding
    double least_pivot = 1e-14;  // of Sherman and Morrison's formula, which is zero without damping
  } newton_system;

  struct {
    // With more curved rows than this, those that enter a kink make up for those that leave it.
    int rows_per_unknown = 30;
    double least_error = 1e-9;  // a prediction this close has come true, up to rounding
  } tempering;

  // Updates leave their rounding errors behind, so a sum starts again once those could show.
  struct {
    // For the gradient: once it has shrunk to this share, from this many times the largest slope.
    double gradient_shrinkage = 1e-3, far_term = 100;
    // For the Gram matrix: once the total curvature or the trace has shrunk to these shares.
    double curvature_shrinkage = 0.02, trace_shrinkage = 1e-4;
    double same_curvature = 1e-12;    // a smaller relative change is not worth reading the row
    double most_changed_share = 0.8;  // with more, an update costs as much as a fresh sum
    // A tilt curves every row, but slowly. With this many rows, its part is overstated by about
    // this share and then held, so that most rows need no update.
    Index lag_rows_per_unknown = 1000;
    double tilt_slack = 0.01;
    double rough_slack = 0.25;  // in a trial, a row's probabilities are held within this share
    double light_mass = 5;      // times the mean. Heavier rows shape the Hessian, and stay exact.
  } running_sums;

  struct {
    // Enough rows to estimate every unknown, and a share that costs less than one step on all.
    Index rows_per_unknown = 100, least_rows = 1000, one_in = 40;
    // Past this share of the rows, a copy (also a band's) costs more memory than it saves time.
    double largest_copied_share = 0.2;
    // The estimate is no better than the sample, so its solve is short and loose.
    int rounds = 12, penalty_rounds = 8, steps_per_round = 15;
    double round_tolerance = 1e-4, tolerance = 1e-3;
    double penalty_lead = 3;  // the penalty has no sampling noise, so it can start sharper
    // Sharpening stops at this many curved rows per uncertain row, where noise exceeds smoothing.
    double curved_per_uncertain_row = 2;
  } subsample;

  // An estimate's own noise moves about sqrt(rows * unknowns) rows across a kink: the uncertain.
  struct {
    double curved_per_uncertain_row = 5;  // enough to estimate the Hessian; more would add bias
    double kept_per_uncertain_row = 2;    // a band with a margin for error, yet quick to solve
    double tied_excess = 2;               // this many times the curved rows aimed for are ties
    double most_reach = 4;  // in widths of the kink, as too few curved rows tell no density
    // Rows tied at a kink stay curved at any sharpness. So it changes by this factor at most, and
    // not at all if more than this share is curved.
    double most_sharpening = 4, tied_share = 0.3;
    double penalty_lead = 10;  // keeps the penalty's smoothing from biasing the estimate
    int most_steps = 20;       // on all rows; if these do not settle, a band will not hold
    // The next move is at least gradient / curvature, or after a measured step this share of it.
    double later_move_share = 0.5;
    double safe_move = 0.4;  // of the reach: the band is drawn once the next move is this small
    double most_bias = 0.1;  // the same for the squared bias from the penalty, in squared reaches
    double band_sharpening = 4;   // the band's solve is the next round, with the usual growth
    double band_tolerance = 0.5;  // the rest of the tolerance is left for rows that crossed
    int band_rounds = 30;         // one restart; after that, the next attempt does better
    int attempts = 8;             // each costs a pass, so by then Newton steps are as cheap
    // If few rows crossed, so that the band grows by this factor at most, they join it with their
    // neighbours within this share of the reach. Otherwise the reach grows.
    Index most_band_growth = 2;
    double neighbour_reach = 0.25, reach_growth = 2.5;
    // Pieces are told by the slopes of a loss this much sharper than the reach, so nearly exact.
    double probe_sharpness = 1e3;
    double same_slope = 1e-7;  // of the Lipschitz constant: above the rounding of a plugin's prox
  } screening;

  // Screening for total variation and the CVaR. A thinned stage errs by its reach times its noise,
  // which is sqrt(unknowns / rows drawn).
  struct {
    Index peaks_per_unknown = 10;  // from each pass. At most one per unknown ties for the top.
    double reach_per_noise = 3.5;  // the next band then holds nearly every row that will cross
    Index unthinned_excess = 2;    // a band of this many budgets costs less than one more stage
    double safe_move = 0.7;      // of the reach. A longer move shows that the band was too narrow.
    double growth = 1.5;         // of the budget then, and of the reach if a few rows crossed
    double tied_share = 0.7;     // a band that keeps this share of its rows when narrowed has ties
    double least_spread = 1e-3;  // of a typical argument, for fits that are nearly exact
    double sharpness = 5;        // at the start of a stage, in units of slope / reach
    int stages = 14;             // five are usual
  } variation;

  struct {
    // Below these, a step on all groups costs less than the rounds that waking them late would add.
    double least_entries = 2e5;
    Index most_all_awake = 100;
    Index first_awake = 8;
  } groups;

  struct {
    // A vertex solution has no more nonzeros than rows. With this many columns most stay at zero.
    Index columns_per_row = 6, least_columns = 1000;
    double growth = 1.3;  // the set may hold this many times the active entries, plus one per row
    // Entries pulled beyond this share of the ball may soon be active. The share rises by the
    // factor until the set is small enough.
    double near_active = 0.85, threshold_growth = 1.04;
    // While more than this share of the set was missing, it is too early to sharpen.
    double most_missed = 0.2;
    double largest_copied_share = 0.5;  // of the columns: a larger copy would save little
    double tolerance = 0.9;             // the rest of the tolerance is left for the columns outside
    int rounds = 60;                    // then the solve goes on with all columns
  } working_set;

  // The interior-point method for a sparse X.
  struct {
    // With fewer groups the rounds' factorisations are cheap, and with more rows per unknown their
    // passes are. A dense X counts as having the density one, and a sparse one as four times its
    // own.
    Index least_groups = 300, most_rows_per_unknown = 50;
    double most_density = 0.25;
    // Large groups put most rows in the core, so they suit only while that is quick to factorise.
    Index small_group = 3, most_rows_for_large_groups = 4000;
    int most_steps = 60;       // twenty are usual
    double step_share = 0.99;  // of the way to the boundary
    double least_step = 1e-3;  // of primal and dual together: below it the method has stalled
    double damping = 1e-8;     // in units of slope / argument. It bounds the inverse of M.
    // A step's error may have this share of the gap as its energy, and its residual this share of
    // the root of the relative gap. Rougher steps stall, above all with ties.
    double energy_share = 1e-6, residual_share = 1e-3;
    double allowance_share = 0.01;  // the residual of the solve for the certificate
    // If zeros cost too much, the next attempt sets fewer, down to the last threshold.
    double caution = 0.1, least_boldness = 1e-6;
    double least_leverage = 3;  // below it, conjugate gradients cope with a row
    // The core's factorisation may cost this many times the last step's iterations. A vertex has
    // one tight row per nonzero, so more rows than this per unknown are ties, and do not help.
    double core_effort = 3, core_per_unknown = 1.2;
    double ridge = 1e-13, ridge_growth = 100, most_ridge = 1e-8;  // for a core with ties
    int most_iterations = 1000;
  } sparse_interior;

  struct {
    double lead = 30;  // a breach biases every row, so they are sharper than the penalty
    // Conjugate gradients take one more step for each coupled row that the outline leaves out.
    Index most_left_out = 8;
    // A Newton step may factorise this often to find its tight rows, as long as that costs less
    // than a pass: unknowns^3 at a time, against this much per entry of X and for the step itself.
    double most_searches = 30, work_per_entry = 300, work_per_step = 1e6;
    double search_accuracy = 1e-3;  // of the first slope, in that search's line search
    double farthest = 1e200;        // a constant is cut to this, lest its products overflow
  } constraints;

  // The search for a feasible point.
  struct {
    double accuracy = 1e-12;  // of a row's own terms: the rounding of a long sum
    double ridge = 1e-12;     // for redundant rows; each step still gains about as many digits
    double cancelled = 1e-9;  // of the longest move: an entry below this is what the ridge left
    double slope_accuracy = 1e-3;
    // A full step that leaves the slope this steep follows a ray, as if no point were feasible.
    double endless_slope = -0.99;
    int most_stalls = 8, most_steps = 200;
  } projection;

  // On partitions a trial step is a pass. The quadratic model stands in for it if this many rows
  // per unknown are curved, and the step moves them by less than this share of the kink.
  struct {
    Index curved_per_unknown = 100;
    double most_move = 0.5;
  } partitions;

  struct {
    // On this few entries more digits cost next to nothing, and they settle the coefficients.
    double small_problem = 1e5, extra_tolerance = 1e-11;
    int extra_steps = 40, extra_rounds = 6;
    // Unknowns below this share of a typical residual are rounding, and are tried as zeros. The
    // second share applies if all are below it, as the model is then the constant one.
    double dust = 1e-9, dust_of_constant_model = 1e-5;
    double dust_cost = 1e-3;  // the share of the tolerance that those zeros may use
    // At a minimiser the next step is nil; where there is none it moves a margin by about one.
    double endless_move = 0.01;
    double lost_curvature = 1e-11;  // in units of slope / argument: less may not show in that step
    // Beyond this margin a row moves with the coefficients' rounding errors, in proportion.
    double far_margin = 100;
  } finish;

  // The interior-point method for decisions. Its answer is judged apart from it.
  struct {
    double step_share = 0.99;       // of the way to the boundary; more stalls on curved cones
    double short_predictor = 0.03;  // after a shorter one, its second-order term misleads
    double least_centring = 1e-4;   // a greedier aim leaves the central path for good
    // A step is refined until its leftover gradient is this share of what the accuracy allows.
    double leftover_share = 1e-3;
    int most_refinements = 4;
    // Steps without a better iterate before giving up: few once rounding is the likely cause.
    int patience = 25, patience_near_the_end = 4;
    double near_the_end = 1e-7;
    // If so many steps do not halve the breach of the constraints, it starts again further inside.
    int cramped_steps = 12;
    double room_growth = 100, most_room = 1e4;
    // An objective that cancels to below this share of its terms is measured against that share.
    double least_scale_share = 1e-5;
    double least_scale = 1e-9;  // where the optimum is zero, only the caller's unit gives a scale
  } interior;
};

inline constexpr Tuning kTuning{};

}  // namespace wdro
