"""The settings of the site, which `make docs` builds with Sphinx."""

import inspect
import re
import sys
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

from sphinx_gallery.sorting import ExplicitOrder

import wdro_fw

# The scripts of examples/ that make the gallery. The site runs these, and the tests run the others.
STUDIES = (Path(__file__).parent / "site" / "studies.txt").read_text(encoding="utf-8").split()
ANY_STUDY = "|".join(map(re.escape, STUDIES))
# What wdro_fw.torch imports.
TORCH_MODULES = [
    "torch",
    "torch.nn",
    "torch.nn.modules.lazy",
    "torch.nn.parallel",
    "torch.nn.parameter",
    "torch.utils._python_dispatch",
    "torch.utils._pytree",
]

project, release = "wdro_fw", wdro_fw.__version__
extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.mathjax",
    "sphinx-mathjax-offline",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["site"]
templates_path = ["site/templates"]
nitpicky = True

myst_enable_extensions = ["dollarmath"]
myst_dmath_double_inline = True
myst_heading_anchors = 3

# Curly quotes would spoil a value such as radius="auto".
smartquotes = False
default_role = "literal"
autodoc_typehints, autodoc_member_order = "none", "groupwise"
numpydoc_show_class_members = False

sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "filename_pattern": ANY_STUDY,
    "ignore_pattern": rf"^(?!.*({ANY_STUDY})$)",
    "within_subsection_order": ExplicitOrder(STUDIES),
    "abort_on_example_error": True,
    "download_all_examples": False,
    "write_computation_times": False,
    "min_reported_time": float("inf"),
    "capture_repr": (),
}

html_theme, html_title = "furo", f"{project} {release}"
html_static_path, html_css_files = ["site/static"], ["site.css"]
html_show_copyright = html_copy_source = False


def import_without_torch() -> None:
    """Load `wdro_fw.torch` over a stand-in, so that the site builds without PyTorch.

    Sphinx's own mock fails on an annotation such as `Tensor | None`.
    """
    stand_in = MagicMock(Module=type("Module", (), {}), TorchDispatchMode=object)
    stand_in.nn = stand_in
    stand_ins = dict.fromkeys(TORCH_MODULES, stand_in)
    sys.modules.update(stand_ins)
    import_module("wdro_fw.torch")
    # The gallery's libraries must not take it for the real one.
    for name in stand_ins:
        del sys.modules[name]


def adapt_page(app: Any, name: str, source: list[str]) -> None:
    """Pages link to files, so that they work in the repository. The site has pages for those."""
    text = source[0].replace("](../examples/README.rst)", "](gallery/index.rst)")
    text = re.sub(
        rf"\]\(\.\./examples/({ANY_STUDY})\)", lambda m: f"](gallery/{m[1][:-3]}.rst)", text
    )
    if name == "index":
        text += Path(app.srcdir, "site", "navigation.md").read_text(encoding="utf-8")
    source[0] = text


def skip_field(app: Any, what: str, name: str, member: Any, *_: Any) -> bool | None:
    """A named tuple's fields are described under Attributes. Their own text is a placeholder."""
    return str(member.__doc__).startswith("Alias for field number") or None


def sign_by_init(app: Any, what: str, name: str, item: Any, *_: Any) -> tuple[str, None] | None:
    """The `__new__` of MaxAffine takes any arguments, and hides those of its `__init__`."""
    if item is not wdro_fw.MaxAffine:
        return None
    return f"({', '.join(list(inspect.signature(item.__init__).parameters)[1:])})", None


def setup(app: Any) -> None:
    import_without_torch()
    app.connect("source-read", adapt_page)
    app.connect("autodoc-skip-member", skip_field)
    app.connect("autodoc-process-signature", sign_by_init)
