"""Bounds on the probability of an event."""

from dataclasses import dataclass, field
from typing import Any

from wdro_fw.ambiguity.column_order import in_column_order
from wdro_fw.contracts.ambiguity import AmbiguitySet, WorstCase
from wdro_fw.contracts.supports import Region
from wdro_fw.data.frames import column_names
from wdro_fw.data.rounding import levelled
from wdro_fw.data.row_order import check_rows
from wdro_fw.data.samples import check_samples
from wdro_fw.data.weights import check_shares
from wdro_fw.plugins.registry import registry
from wdro_fw.radius.parameter import check_radius


@dataclass(frozen=True)
class ProbabilityBounds:
    """The range of an event's probability over a ball.

    Attributes
    ----------
    smallest, largest : float
        The two probabilities.
    smallest_case, largest_case : WorstCase
        The distributions that have them.
    """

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
    """Bound the probability of an event over the distributions near the samples.

    Parameters
    ----------
    event : Box or Polyhedron
        The event. It includes its boundary.
    samples : array-like or table of shape (n_rows, size)
        One value of the uncertain vector per row.
    ambiguity : str or AmbiguitySet, default="wasserstein"
        The ball: "wasserstein", "kl", "chi2", "tv", "cvar", a plugin's name, or an object.
    radius : float
        The size of the ball.
    sample_weight : array-like of shape (n_rows,), optional
        The weight of each row.

    Returns
    -------
    ProbabilityBounds
        The smallest and the largest probability.

    Examples
    --------
    >>> from wdro_fw import Box, event_probability
    >>> bounds = event_probability(Box(upper=2.5), [1, 2, 3, 4], ambiguity="tv", radius=0.1)
    >>> round(bounds.smallest, 3), round(bounds.largest, 3)
    (0.4, 0.6)
    """
    if not isinstance(event, Region):
        raise ValueError(f"event must be a Box or a Polyhedron; got {event!r}.")
    check_rows(samples=samples, sample_weight=sample_weight)
    points, columns = levelled(check_samples(samples)), column_names(samples)
    event = in_column_order(event, columns)
    ball = in_column_order(registry().find(AmbiguitySet, ambiguity), columns)
    weight = check_shares(sample_weight, len(points))
    least, most = ball.event_cases(points, weight, event, check_radius(radius))
    return ProbabilityBounds(least.expected_loss, most.expected_loss, least, most)
