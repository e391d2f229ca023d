"""What the displays share."""

from abc import ABC, abstractmethod
from typing import Any, Self

# A name such as "$ paid" is shown as it is, not read as mathematics.
PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
QUIET, ACCENT, MAIN = "0.6", "#D55E00", "#0072B2"
# A legend inside a scatter plot would hide the most extreme cases.
ABOVE = {"loc": "lower left", "bbox_to_anchor": (0, 1), "ncols": 3, "frameon": False}
MOST_POINTS = 2000


class Display(ABC):
    """After `plot`, `ax_` and `figure_` are matplotlib's axes and figure."""

    def plot(self, ax: Any = None) -> Self:
        """Draw the plot.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a figure is made.

        Returns
        -------
        Display
            The display itself.
        """
        if ax is None:
            ax = pyplot().subplots(layout="constrained")[1]
        self.ax_, self.figure_ = ax, ax.figure
        self._draw(ax)
        return self

    @abstractmethod
    def _draw(self, ax: Any) -> None: ...


def pyplot() -> Any:
    try:
        from matplotlib import pyplot
    except ModuleNotFoundError as error:
        raise ImportError("Plots need matplotlib: install the extra 'plot'.") from error
    return pyplot


def label_axes(ax: Any, x: Any, y: Any) -> None:
    ax.set_xlabel(str(x), **PLAIN_TEXT)
    ax.set_ylabel(str(y), **PLAIN_TEXT)


def add_legend(ax: Any, entries: list[tuple[Any, Any]], **options: Any) -> None:
    """Labels are set afterwards, because matplotlib may hide those that start with "_"."""
    legend = ax.legend([handle for handle, _ in entries], ["-"] * len(entries), **options)
    for text, (_, label) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=str(label), **PLAIN_TEXT)
