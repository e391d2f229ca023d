"""The labels that put rows in groups, such as their sites."""

from typing import Any, NamedTuple

from wdro_fw.data.arrays import IndexArray, LabelArray
from wdro_fw.data.labels import check_labels, sorted_labels


class RowLabels(NamedTuple):
    """Row i has the label `names[codes[i]]`. The names are sorted."""

    names: LabelArray
    codes: IndexArray

    @classmethod
    def read(cls, groups: Any, n_rows: int) -> "RowLabels":
        """Like any labels, so that one site in two spellings is one group."""
        labels = check_labels(groups, n_rows, role="groups")
        return cls(*sorted_labels(labels, "groups", return_inverse=True))

    def at(self, rows: Any) -> "RowLabels":
        return RowLabels(self.names, self.codes[rows])
