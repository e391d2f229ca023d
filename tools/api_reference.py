"""Writes docs/api.md from the docstrings: `python tools/api_reference.py`."""

import inspect
import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
MODULES = ["", ".guarantees", ".kernels", ".plots", ".testing", ".torch"]
HEADER = (
    "# API reference\n\n`python tools/api_reference.py` writes this page from the docstrings.\n"
)
# These are listed even without a docstring.
FITTED_API = {"fit", "predict", "predict_proba", "decision_function", "score", "path", "summary"}


def signature(name: str, target: Any) -> str:
    try:
        given = inspect.signature(target).parameters.values()
    except ValueError:  # an exception class
        return name
    bare = [p.replace(annotation=p.empty) for p in given if p.name not in ("self", "cls")]
    return name + re.sub(r"<[^=]*>", "...", str(inspect.Signature(bare)))


def described(target: Any) -> str:
    """The docstring, with its parameter lists as Markdown lists."""
    text = inspect.cleandoc(target.__doc__ or "")
    if text.startswith(f"{getattr(target, '__name__', '')}("):  # made by dataclass or NamedTuple
        return ""
    text = re.sub(r"^(\w+)\n-{4,}$", r"\1:\n", text, flags=re.M)
    text = re.sub(r"^([\w, ]+) : ", r"- `\1`: ", text, flags=re.M)
    text = re.sub(r"^(The others are)", r"\n\1", text, flags=re.M)
    return re.sub(r"(?<=\S)\*|\*(?=\S)", r"\\*", re.sub(r"\n {4}", " ", text))


def methods(cls: type, public: set[type]) -> Iterator[str]:
    """Those of the class and of its private bases."""
    seen: set[str] = set()
    for base in cls.__mro__:
        is_own = base is cls or (base.__module__.startswith("wdro_fw") and base not in public)
        if base is not cls and base in public:
            return
        for name, member in vars(base).items() if is_own else []:
            function = getattr(member, "__func__", getattr(member, "fget", member))
            if name.startswith("_") or name in seen or not inspect.isfunction(function):
                continue
            seen.add(name)
            if function.__doc__ or name in FITTED_API or getattr(function, "is_optional", False):
                call = name if isinstance(member, property) else signature(name, function)
                yield f"- `{call}`: {' '.join(described(function).split())}".rstrip(": ")


def page() -> str:
    parts = [HEADER]
    for suffix in MODULES:
        module = import_module(f"wdro_fw{suffix}")
        items = {name: getattr(module, name) for name in sorted(module.__all__, key=str.lower)}
        public = {item for item in items.values() if isinstance(item, type)}
        parts.append(f"## {module.__name__}\n")
        for name, item in items.items():
            if inspect.isclass(item) or inspect.isfunction(item):
                parts += [f"### {name}\n", f"`{signature(name, item)}`\n", f"{described(item)}\n"]
                if listed := list(methods(item, public)) if inspect.isclass(item) else []:
                    parts.append("Methods:\n\n" + "\n".join(listed) + "\n")
    return re.sub(r"\n{3,}", "\n\n", "\n".join(parts))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
