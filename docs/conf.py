"""The settings of the site, which `make docs` builds with Sphinx."""

import re
from pathlib import Path
from typing import Any

from sphinx.ext.autodoc._dynamic._mock import _MockObject
from sphinx_gallery.sorting import ExplicitOrder

import wdro_fw

# The scripts of examples/ that make the gallery. The site runs these, and the tests run the others.
STUDIES = (Path(__file__).parent / "site" / "studies.txt").read_text(encoding="utf-8").split()
ANY_STUDY = "|".join(map(re.escape, STUDIES))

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

default_role = "literal"
autodoc_mock_imports = ["torch"]
# Without this, the mock fails on an annotation such as `Tensor | None`.
_MockObject.__or__ = _MockObject.__ror__ = lambda self, other: self
autodoc_typehints = "none"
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


def adapt_page(app: Any, name: str, source: list[str]) -> None:
    """Pages link to files, so that they work in the repository. The site has pages for those."""
    text = source[0].replace("](../examples/README.rst)", "](gallery/index.rst)")
    text = re.sub(
        rf"\]\(\.\./examples/({ANY_STUDY})\)", lambda m: f"](gallery/{m[1][:-3]}.rst)", text
    )
    if name == "index":
        text += Path(app.srcdir, "site", "navigation.md").read_text(encoding="utf-8")
    source[0] = text


def setup(app: Any) -> None:
    app.connect("source-read", adapt_page)
