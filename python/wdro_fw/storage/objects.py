"""Objects as records and back, as the catalogue says."""

import inspect
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from enum import Enum
from typing import Any

from sklearn import model_selection

from wdro_fw.exceptions import ModelFileError
from wdro_fw.plugins.registry import KINDS, registry
from wdro_fw.storage.catalogue import CLASSES, FITTED_ATTRIBUTES, Attribute
from wdro_fw.storage.records import Anything, Record, with_records
from wdro_fw.storage.schema import SCHEMA

SPLITTERS = {
    name: cls
    for name, cls in vars(model_selection).items()
    if isinstance(cls, type) and hasattr(cls, "get_n_splits")
}


def _attributes(record: str) -> dict[str, Attribute]:
    """By field. An estimator's `fit` and `extra` are no attributes of it."""
    given = FITTED_ATTRIBUTES.get(record) or CLASSES[record].attributes
    found = {name: given.get(name, name) for name in SCHEMA[record].fields}
    return {
        name: Attribute(attribute) if isinstance(attribute, str) else attribute
        for name, attribute in found.items()
        if name not in ("fit", "extra")
    }


def _is_extra(name: str, fit: str) -> bool:
    """Whether a user may have added an attribute of this name to keep it with the fit."""
    is_own = any(name == attribute.name for attribute in _attributes(fit).values())
    return name.endswith("_") and not name.startswith("_") and not is_own


def as_record(value: Any, where: str) -> Record:
    """One level deep: its fields may still hold objects."""
    cls = type(value)
    for name, binding in CLASSES.items():
        if binding.cls is cls:
            record = _record_of(value, name, where)
            if fit := binding.fit:
                is_fitted = any(a.name in vars(value) for a in _attributes(fit).values())
                record.fields["fit"] = _record_of(value, fit, where) if is_fitted else None
                record.fields["extra"] = {k: v for k, v in vars(value).items() if _is_extra(k, fit)}
            return record
    if SPLITTERS.get(cls.__name__) is cls:
        known = getattr(value, "cvargs", {}) | vars(value)
        arguments = {key: known[key] for key in inspect.signature(cls).parameters}
        return Record("splitter", {"class": cls.__name__, "arguments": arguments})
    if origin := _plugin_origin(value):
        state = vars(value) if not is_dataclass(value) else _dataclass_state(value)
        return Record("plugin", {**origin, "state": state})
    raise ValueError(
        f"Cannot save {where}, which is a {cls.__name__}: the format holds numbers, text, dates "
        "and like data, the classes of wdro_fw, registered plugins and scikit-learn's splitters. "
        "Convert a label to one of those, register a part as a plugin, or use pickle."
    )


def _record_of(owner: Any, record: str, where: str) -> Record:
    values = {}
    for name, attribute in _attributes(record).items():
        if not (attribute.may_be_absent or hasattr(owner, attribute.name)):
            raise ValueError(f"Cannot save {where}, which lacks its attribute {attribute.name}.")
        value = attribute.to_file(getattr(owner, attribute.name, None))
        is_parameter = isinstance(SCHEMA[record].fields[name], Anything)
        if is_parameter and isinstance(value, Enum) and value == value.value:
            value = value.value  # it stands for a text or a number, whereas a label would change
        values[name] = _record_of(value, attribute.record, where) if attribute.record else value
    return Record(record, values)


def _dataclass_state(part: Any) -> dict[str, Any]:
    return {field.name: getattr(part, field.name) for field in fields(part) if field.init}


def _plugin_origin(part: Any) -> dict[str, str] | None:
    for contract, (kind, _) in KINDS.items():
        named = registry().entries[contract] if isinstance(part, contract) else {}
        for name, entries in named.items():
            for entry in entries:
                with suppress(TypeError):
                    if type(entry.factory()) is type(part):
                        return {"kind": kind, "name": name, "package": entry.package}
    return None


def build(record: Record) -> Any:
    """The object of a record that has passed the schema."""
    if record.name == "splitter":
        return SPLITTERS[record["class"]](**with_records(record["arguments"], build))
    if record.name == "plugin":
        return _build_plugin(record)
    binding = CLASSES[record.name]
    built = binding.cls(**binding.constants, **_values(record))
    if fit := binding.fit:
        if not all(_is_extra(name, fit) for name in record["extra"]):
            raise ValueError("it sets attributes that no fit sets")
        vars(built).update(_values(record["fit"]) if record["fit"] else {})
        vars(built).update(with_records(record["extra"], build))
    return built


def _values(record: Record) -> dict[str, Any]:
    return {
        attribute.name: attribute.from_file(with_records(record[name], build))
        for name, attribute in _attributes(record.name).items()
        if not (attribute.may_be_absent and record[name] is None)
    }


def _build_plugin(record: Record) -> Any:
    contract = {kind: contract for contract, (kind, _) in KINDS.items()}[record["kind"]]
    entries = registry().entries[contract].get(record["name"], [])
    if not (own := [entry for entry in entries if entry.package == record["package"]]):
        raise ModelFileError(
            f"The model needs the {record['kind']} {record['name']!r} from the plugin "
            f"{record['package']}, which is not installed or did not load."
        )
    part, state = own[0].factory(), with_records(record["state"], build)
    if is_dataclass(part) and not isinstance(part, type):
        return replace(part, **state)
    part.__dict__.update(state)
    return part
