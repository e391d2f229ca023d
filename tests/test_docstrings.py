"""Every public name has a complete docstring in numpydoc form, and its examples run."""

import dataclasses
import doctest
import inspect
from functools import cached_property
from importlib import import_module
from pkgutil import resolve_name

import pytest
from numpydoc.docscrape import NumpyDocString, get_doc_object
from numpydoc.validate import Validator, validate
from sklearn.base import BaseEstimator

MODULES = ["wdro_fw"] + [
    f"wdro_fw.{name}" for name in ("guarantees", "kernels", "plots", "testing", "torch")
]
IGNORED = {
    "GL01": "the summary follows the opening quotes",
    "GL02": "a single line ends with its closing quotes",
    "ES01": "an extended summary is optional",
    "SA01": "so is See Also",
    "EX01": "only estimators need an example",
    "SS05": "a class or a property is described by a noun",
    "PR08": "a description may start with a quoted value",
}


class AsShown(Validator):
    """An override may inherit its text, and a class takes the parameters of its `__init__`."""

    def __init__(self, obj_name):
        super().__init__(get_doc_object(resolve_name(obj_name)))
        if not inspect.isclass(self.obj):
            self.raw_doc = inspect.getdoc(self.obj) or ""

    @property
    def signature_parameters(self):
        if not (inspect.isclass(self.obj) and inspect.isfunction(self.obj.__init__)):
            return super().signature_parameters
        _, *given = inspect.signature(self.obj.__init__).parameters.values()
        return tuple(p.name for p in given if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))


@pytest.fixture(params=MODULES)
def public(request):
    """The classes and functions of one module, by their dotted names."""
    if request.param.endswith("torch"):
        pytest.importorskip("torch")
    module = import_module(request.param)
    found = {f"{request.param}.{name}": getattr(module, name) for name in module.__all__}
    return {k: v for k, v in found.items() if inspect.isclass(v) or inspect.isfunction(v)}


def members(cls):
    """The names of the public methods and properties that this package gives a class."""
    for name in dir(cls):
        owner = next(base for base in cls.__mro__ if name in vars(base))
        is_public = name == "__call__" or not name.startswith("_")
        # scikit-learn generates set_fit_request and the like.
        if not is_public or name.endswith("_request") or not owner.__module__.startswith("wdro_fw"):
            continue
        member = getattr(cls, name)
        is_default = name in getattr(cls, "__dataclass_fields__", ())
        if isinstance(member, property | cached_property) or (callable(member) and not is_default):
            yield name


def with_members(public):
    for path, item in public.items():
        yield path, item
        if inspect.isclass(item):
            yield from ((f"{path}.{name}", getattr(item, name)) for name in members(item))


def sections(item):
    return NumpyDocString(inspect.getdoc(item) or "")


def names_in(entries):
    return [name for entry in entries for name in entry.name.split(", ")]


def fields_of(item):
    if dataclasses.is_dataclass(item):
        return [field.name for field in dataclasses.fields(item) if field.name[0] != "_"]
    return list(getattr(item, "_fields", ()))


def faults(path, item):
    doc, ignored = sections(item), set(IGNORED)
    if fields_of(item) and not doc["Parameters"]:
        # A result is read and not built, so its fields are listed as attributes.
        ignored.add("PR01")
        if names_in(doc["Attributes"]) != fields_of(item):
            yield f"Attributes must list {fields_of(item)}"
    for entry in doc["Attributes"]:
        if not (entry.type and entry.desc):
            yield f"The attribute {entry.name} needs a type and a description"
    if isinstance(item, property | cached_property):
        ignored.add("RT01")
    elif inspect.isroutine(item):
        # numpydoc looks for a return statement, which an abstract method lacks.
        has_result = inspect.signature(item).return_annotation is not None
        if has_result and not (doc["Returns"] or doc["Yields"]):
            yield "The result is not described"
    errors = validate(path, validator_cls=AsShown)["errors"]
    yield from (f"{code} {text}" for code, text in errors if code not in ignored)


def test_docstrings_are_in_numpydoc_form(public):
    found = [
        f"{path}: {text}" for path, item in with_members(public) for text in faults(path, item)
    ]
    assert not found, "\n".join(found)


def test_estimators_have_an_example_and_list_their_fitted_attributes(public):
    for path, item in public.items():
        if inspect.isclass(item) and issubclass(item, BaseEstimator):
            doc = sections(item)
            assert any(">>>" in line for line in doc["Examples"]), path
            properties = {name for name in members(item) if name.endswith("_")}
            assert {"n_features_in_", *properties} <= set(names_in(doc["Attributes"])), path


def test_examples_run(public):
    parser, runner, report = doctest.DocTestParser(), doctest.DocTestRunner(verbose=False), []
    texts = {inspect.getdoc(item) or "": path for path, item in with_members(public)}
    for text, path in texts.items():
        runner.run(parser.get_doctest(text, {}, path, None, 0), out=report.append)
    assert not report, "".join(report)
