"""Results: an estimate, and those that print as a table in a terminal and in a notebook."""

from abc import ABC, abstractmethod
from html import escape
from typing import NamedTuple


class Estimate(NamedTuple):
    """A mean over patients or a contrast of scores, with its uncertainty.

    Attributes
    ----------
    value : float
        The estimate.
    standard_error : float
        Its standard error.
    interval : tuple of float
        The two ends of its confidence interval.
    poor_overlap : float
        The share of patients for whom the rule's action was rarely given. For a contrast it is 0.
    """

    value: float
    standard_error: float
    interval: tuple[float, float]
    poor_overlap: float = 0.0


class Page(NamedTuple):
    """Lines of text above and below a table. Columns with a head hold numbers."""

    above: list[str]
    heads: list[str]
    rows: list[list[str]]
    below: list[str]


class Report(ABC):
    @abstractmethod
    def _page(self) -> Page: ...

    def __repr__(self) -> str:
        above, heads, rows, below = self._page()
        widths = [max(map(len, column)) for column in zip(heads, *rows, strict=True)]

        def line(cells: list[str]) -> str:
            triples = zip(cells, heads, widths, strict=True)
            return "  ".join(c.rjust(w) if head else c.ljust(w) for c, head, w in triples).rstrip()

        return "\n".join([*above, "", *map(line, [heads, *rows]), "", *below]).rstrip()

    def _repr_html_(self) -> str:
        above, heads, rows, below = self._page()

        def paragraph(lines: list[str]) -> str:
            return f"<p>{'<br>'.join(map(escape, lines))}</p>"

        def row(tag: str, cells: list[str]) -> str:
            sides = ("right" if head else "left" for head in heads)
            pairs = zip(cells, sides, strict=True)
            inner = (f'<{tag} style="text-align: {s}">{escape(c)}</{tag}>' for c, s in pairs)
            return f"<tr>{''.join(inner)}</tr>"

        body = "".join(row("td", cells) for cells in rows)
        table = f"<table><thead>{row('th', heads)}</thead><tbody>{body}</tbody></table>"
        # These classes keep a notebook from typesetting the text between two dollar signs.
        opening = '<div class="tex2jax_ignore mathjax_ignore">'
        return f"{opening}{paragraph(above)}{table}{paragraph(below)}</div>"
