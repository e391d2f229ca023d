"""Values as JSON and back. Anything but a number, text or list is a mapping with a "type"."""

import math
from collections.abc import Mapping
from enum import Enum
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from wdro_fw.data.frames import as_table
from wdro_fw.storage.labels import LABEL_TYPES, pandas, split_label
from wdro_fw.storage.objects import as_record
from wdro_fw.storage.records import Record

RAW_KINDS = "biufcmMSU"


class Writer:
    def __init__(self) -> None:
        self.members: dict[str, bytes] = {}

    def write(self, value: Any, where: str) -> Any:
        if label := split_label(value):
            return {"type": label[0], "items": self.write(label[1], where)}
        if isinstance(value, np.generic) and not isinstance(item := value.item(), np.generic):
            return self.write(item, where)
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "text": repr(value)}
        if isinstance(value, bool | int | float | str | None) and not isinstance(value, Enum):
            return value
        if isinstance(value, list | range | set):
            return [self.write(item, where) for item in value]
        if isinstance(value, tuple):
            return {"type": "tuple", "items": self.write(list(value), where)}
        if isinstance(value, Mapping):
            return {"type": "mapping", "items": self.write(list(map(list, value.items())), where)}
        if nw.dependencies.is_pandas_series(value):
            return self._series(value, where)
        if nw.dependencies.is_pandas_dataframe(value):
            return self._frame(value, where)
        if (table := as_table(value)) is not None:
            columns = {series.name: series.to_numpy() for series in table.iter_columns()}
            return self._frame(pandas().DataFrame(columns), where)
        if hasattr(value, "__array__") and not isinstance(value, np.generic):
            return self._array(np.asarray(value), where)
        record = value if isinstance(value, Record) else as_record(value, where)
        fields = {name: self.write(item, f"{where}.{name}") for name, item in record.fields.items()}
        return {"type": "record", "name": record.name, "fields": fields}

    def _series(self, series: Any, where: str) -> dict[str, Any]:
        """Its labels decide which column or group an entry is for, even where they are integers."""
        values, labels = (self._array(np.asarray(part), where) for part in (series, series.index))
        return {"type": "series", "values": values, "labels": labels}

    def _frame(self, frame: Any, where: str) -> dict[str, Any]:
        """Column by column, since each has a type of its own."""
        values = [self._array(np.asarray(column), where) for _, column in frame.items()]
        labels, columns = (self._array(np.asarray(axis), where) for axis in frame.axes)
        return {"type": "frame", "values": values, "labels": labels, "columns": columns}

    def _array(self, array: Any, where: str) -> dict[str, Any]:
        if array.dtype.kind not in RAW_KINDS:
            items = self.write(list(array.astype(object).ravel()), where)
            kind = "strings" if array.dtype.kind == "T" else "objects"
            return {"type": kind, "shape": array.shape, "items": items}
        dtype, name = array.dtype.newbyteorder("<"), f"arrays/{len(self.members)}"
        self.members[name] = array.astype(dtype, copy=False).tobytes()
        return {"type": "array", "shape": array.shape, "dtype": dtype.str, "member": name}


class Reader:
    """Records stay records, for the schema to check before any class is built."""

    def __init__(self, members: dict[str, bytes]) -> None:
        self.members = dict(members)

    def read(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.read(item) for item in node]
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "float":
                return float(node["text"])
            case "tuple":
                return tuple(self.read(node["items"]))
            case "mapping":
                return dict(self.read(node["items"]))
            case "frame":
                frame = pandas().DataFrame(
                    dict(enumerate(self.read(node["values"]))), self.read(node["labels"])
                )
                return frame.set_axis(self.read(node["columns"]), axis=1)
            case "series":
                return pandas().Series(self.read(node["values"]), self.read(node["labels"]))
            case "objects":
                return np.fromiter(self.read(node["items"]), object).reshape(node["shape"])
            case "strings":
                return np.array(node["items"], "T").reshape(node["shape"])
            case "array" if (dtype := np.dtype(node["dtype"])).kind in RAW_KINDS:
                # Each member is used once, so the arrays cannot outgrow the file.
                array = np.frombuffer(self.members.pop(node["member"]), dtype)
                return array.reshape(node["shape"]).astype(dtype.newbyteorder("="))
            case "record":
                fields = {name: self.read(item) for name, item in node["fields"].items()}
                return Record(node["name"], fields)
            case name if name in LABEL_TYPES:
                return LABEL_TYPES[name].join(*self.read(node["items"]))
        raise ValueError(f"it holds an unknown type, {node['type']!r}")
