"""Objects as JSON and back. Anything but a number, text or list is a mapping with a "type"."""

import inspect
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from wdro_fw._checks import keyed
from wdro_fw.exceptions import ModelFileError
from wdro_fw.registry import KINDS, registry
from wdro_fw.storage.catalogue import ESTIMATORS, RECORDS, SPLITTERS

RAW_KINDS = "biufU"


def _is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _fields_of(value: Any) -> dict[str, Any]:
    if not is_dataclass(value):
        return vars(value)
    return {field.name: getattr(value, field.name) for field in fields(value) if field.init}


class Writer:
    def __init__(self) -> None:
        self.members: dict[str, bytes] = {}

    def write(self, value: Any, where: str) -> Any:
        value = value.item() if isinstance(value, np.generic) else keyed(value)
        if isinstance(value, float) and not math.isfinite(value):
            return {"type": "float", "text": repr(value)}
        if isinstance(value, bool | int | float | str | None):
            return value
        if isinstance(value, list | range | set):
            return [self.write(item, where) for item in value]
        if isinstance(value, tuple):
            return {"type": "tuple", "items": self.write(list(value), where)}
        if isinstance(value, Mapping):
            return {"type": "mapping", "items": self.write(list(map(list, value.items())), where)}
        if hasattr(value, "__array__"):
            return self._array(np.asarray(value), where)
        return self._object(value, where)

    def _all(self, values: Mapping[str, Any], where: str) -> dict[str, Any]:
        return {name: self.write(value, f"{where}.{name}") for name, value in values.items()}

    def _array(self, array: Any, where: str) -> dict[str, Any]:
        if array.dtype.kind not in RAW_KINDS:
            items = self.write(list(array.astype(object).ravel()), where)
            return {"type": "objects", "shape": array.shape, "items": items}
        dtype, name = array.dtype.newbyteorder("<"), f"arrays/{len(self.members)}"
        self.members[name] = array.astype(dtype, copy=False).tobytes()
        return {"type": "array", "shape": array.shape, "dtype": dtype.str, "member": name}

    def _object(self, value: Any, where: str) -> dict[str, Any]:
        cls, name = type(value), type(value).__name__
        if ESTIMATORS.get(name) is cls:
            fitted = {key: item for key, item in vars(value).items() if _is_fitted_attribute(key)}
            return {
                "type": "estimator",
                "class": name,
                "fields": self._all(value.get_params(deep=False), where),
                "fitted": self._all(fitted, where),
            }
        if RECORDS.get(name) is cls:
            return {"type": "record", "class": name, "fields": self._all(_fields_of(value), where)}
        if SPLITTERS.get(name) is cls:
            known = getattr(value, "cvargs", {}) | vars(value)
            given = {key: known[key] for key in inspect.signature(cls).parameters}
            return {"type": "splitter", "class": name, "fields": self._all(given, where)}
        for contract, (kind, _) in KINDS.items():
            named = registry().entries[contract] if isinstance(value, contract) else {}
            for key, entries in named.items():
                for entry in entries:
                    with suppress(TypeError):
                        if type(entry.factory()) is not cls:
                            continue
                        state = self._all(_fields_of(value), where)
                        origin = {"kind": kind, "name": key, "package": entry.package}
                        return {"type": "plugin", **origin, "fields": state}
        raise ValueError(
            f"Cannot save {where}, which is a {name}: the format holds data, the classes of "
            "wdro_fw, registered plugins and scikit-learn's splitters. Register it as a plugin, "
            "or use pickle."
        )


class Reader:
    def __init__(self, members: dict[str, bytes]) -> None:
        self.members = members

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
            case "objects":
                return np.fromiter(self.read(node["items"]), object).reshape(node["shape"])
            case "array" if (dtype := np.dtype(node["dtype"])).kind in RAW_KINDS:
                # Each member is used once, so the arrays cannot outgrow the file.
                array = np.frombuffer(self.members.pop(node["member"]), dtype)
                return array.reshape(node["shape"]).astype(dtype.newbyteorder("="))
            case "record":
                return RECORDS[node["class"]](**self._all(node["fields"]))
            case "splitter":
                return SPLITTERS[node["class"]](**self._all(node["fields"]))
            case "estimator":
                model = ESTIMATORS[node["class"]](**self._all(node["fields"]))
                if not all(map(_is_fitted_attribute, node["fitted"])):
                    raise ValueError("it sets attributes that no fit sets")
                model.__dict__.update(self._all(node["fitted"]))
                return model
            case "plugin":
                return self._plugin(node)
        raise ValueError(f"it holds an unknown type, {node['type']!r}")

    def _all(self, nodes: dict[str, Any]) -> dict[str, Any]:
        return {name: self.read(node) for name, node in nodes.items()}

    def _plugin(self, node: dict[str, Any]) -> Any:
        contract = {kind: contract for contract, (kind, _) in KINDS.items()}[node["kind"]]
        entries = registry().entries[contract].get(node["name"], [])
        if not (own := [entry for entry in entries if entry.package == node["package"]]):
            raise ModelFileError(
                f"The model needs the {node['kind']} {node['name']!r} from the plugin "
                f"{node['package']}, which is not installed or did not load."
            )
        part, state = own[0].factory(), self._all(node["fields"])
        if is_dataclass(part) and not isinstance(part, type):
            return replace(part, **state)
        part.__dict__.update(state)
        return part
