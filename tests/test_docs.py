"""Every snippet of the manual runs, and every example that `make docs` does not run."""

import re
import runpy
from importlib import import_module
from pathlib import Path

import matplotlib
import pytest

from wdro_fw.plugins import registry

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
STUDIES = (ROOT / "docs" / "site" / "studies.txt").read_text(encoding="utf-8").split()
EXAMPLES = [file for file in sorted(ROOT.glob("examples/*.py")) if file.name not in STUDIES]


def cases(files, marker):
    """The name of a case that needs PyTorch says so, which lets `-k torch` pick it."""
    texts = {file: file.read_text(encoding="utf-8") for file in files}
    return [
        pytest.param(file, text, id=file.stem + "-torch" * ("import torch" in text))
        for file, text in texts.items()
        if marker in text
    ]


@pytest.fixture(autouse=True)
def apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_shared", None)
    matplotlib.use("agg")


@pytest.mark.parametrize(("page", "text"), cases(PAGES, "```python"))
def test_the_snippets_of_a_page_run_in_order(page, text):
    if "import torch" in text:
        pytest.importorskip("torch")
    names = {"__name__": "__main__"}
    for snippet in re.findall(r"```python\n(.*?)```", text, re.S):
        exec(compile(snippet, str(page), "exec"), names)
    assert len(names) > 2


@pytest.mark.slow
@pytest.mark.parametrize(("file", "text"), cases(EXAMPLES, "def main"))
def test_an_example_runs(file, text, capsys):
    if "import torch" in text:
        pytest.importorskip("torch")
    runpy.run_path(str(file), run_name="__main__")
    printed = capsys.readouterr().out
    assert re.search(r"\d\.\d", printed)
    assert not re.search(r"\bnan\b", printed, re.I)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("module", ["", "guarantees", "kernels", "plots", "testing", "torch"])
def test_the_reference_lists_every_public_name(module):
    if module == "torch":
        pytest.importorskip("torch")
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    listed = set(re.findall(r"^(?:   |\.\. decorator:: )([\w.]+)$", page, re.M))
    names = import_module(f"wdro_fw.{module}".rstrip(".")).__all__
    public = {f"{module}.{name}".lstrip(".") for name in names}
    assert public - listed <= {"guarantees", "kernels", "plots"}
