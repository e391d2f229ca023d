"""Bounds on the probability of an event."""

from dataclasses import dataclass, field
from typing import Any

from wdro_fw.ambiguity.column_order import in_column_order
from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.supports import Region
from wdro_fw.data.rounding import levelled
from wdro_fw.data.row_order import check_rows
from wdro_fw.data.samples import check_samples
from wdro_fw.data.weights import check_shares
from wdro_fw.modelling.cross_validation import check_radius
from wdro_fw.plugins.registry import registry


@dataclass(frozen=True)
class ProbabilityBounds:
    """The two probabilities, and the distributions that have them."""

    smallest: float
    largest: float
    smallest_case: WorstCase = field(repr=False)
    largest_case: WorstCase = field(repr=False)


def event_probability(
    event: Region,
    samples: Any,
    *,
    ambiguity: Any = "wasserstein",
    radius: float,
    sample_weight: Any = None,
) -> ProbabilityBounds:
    """The smallest and largest probability of a `Box` or `Polyhedron`, with its boundary."""
    if not isinstance(event, Region):
        raise ValueError(f"event must be a Box or a Polyhedron; got {event!r}.")
    check_rows(samples=samples, sample_weight=sample_weight)
    points, columns = levelled(check_samples(samples)), getattr(samples, "columns", None)
    event = in_column_order(event, columns)
    ball = in_column_order(registry().find(AmbiguitySet, ambiguity), columns)
    weight = check_shares(sample_weight, len(points))
    least, most = ball.event_cases(points, weight, event, check_radius(radius))
    return ProbabilityBounds(least.expected_loss, most.expected_loss, least, most)
