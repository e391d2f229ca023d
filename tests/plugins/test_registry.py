"""Discovery by entry point, with packages that these tests lay out on disk."""

import os
import subprocess
import sys

import pytest

import wdro_fw as wdro
from wdro_fw.plugins.registry import Registry

HOOK = "import wdro_fw as wdro\n@wdro.hookimpl\ndef {hook}():\n    return {body}\n"


def install(folder, package, source):
    (folder / f"{package}.py").write_text(source)
    info = folder / f"{package}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[wdro_fw]\n{package} = {package}\n")


def loaded(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    registry = Registry()
    registry.load_installed()
    return registry


def run_python(*arguments, folder=None):
    environment = os.environ | ({"PYTHONPATH": str(folder)} if folder else {})
    return subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True
    )


def test_the_command_lists_the_example_plugins():
    result = run_python("-m", "wdro_fw")
    assert result.returncode == 0
    for expected in (
        f"wdro_fw {wdro.__version__}\ninstruction set: ",
        "wdro-logcosh\n  loss: logcosh",
        "wdro-topk\n  norm: topk",
        "wdro-subpopulations\n  ambiguity: subpopulations\n  solver: sites",
    ):
        assert expected in result.stdout


def test_a_duplicate_name_names_both_packages(tmp_path, monkeypatch):
    for package in ("twin_a", "twin_b"):
        install(tmp_path, package, HOOK.format(hook="wdro_losses", body="{'twin': wdro.Huber}"))
    registry = loaded(tmp_path, monkeypatch)
    with pytest.raises(wdro.PluginError, match=r"twin_[ab] and twin_[ab]"):
        registry.find(wdro.Loss, "twin")
    assert registry.find(wdro.Loss, "huber") == wdro.Huber()


@pytest.mark.parametrize(
    ("package", "source", "reason"),
    [
        ("fails_to_import", "import no_such_module", "no_such_module"),
        ("fails_in_hook", HOOK.format(hook="wdro_norms", body="1 / 0"), "ZeroDivisionError"),
        ("misspelt_hook", HOOK.format(hook="wdro_loses", body="{}"), "wdro_loses"),
        ("no_factory", HOOK.format(hook="wdro_losses", body="{'x': 3}"), "classes or functions"),
    ],
)
def test_a_broken_plugin_does_not_stop_the_rest(package, source, reason, tmp_path, monkeypatch):
    install(tmp_path, package, source)
    registry = loaded(tmp_path, monkeypatch)
    assert reason in registry.failures[package]
    assert type(registry.find(wdro.Loss, "logcosh")).__name__ == "LogCosh"
    with pytest.raises(ValueError, match=f"The plugin {package} failed to load"):
        registry.find(wdro.Loss, "its_loss")


def test_a_broken_plugin_is_reported_to_the_user(tmp_path):
    install(tmp_path, "broken", "raise RuntimeError('out of order')")
    fit = "import wdro_fw; print(wdro_fw.DRORegressor().fit([[0], [1]], [0, 1]).solution_.status)"
    result = run_python("-c", fit, folder=tmp_path)
    assert result.stdout == "optimal\n"
    assert (
        "PluginWarning: The plugin broken was skipped. RuntimeError: out of order" in result.stderr
    )
    listing = run_python("-m", "wdro_fw", folder=tmp_path)
    assert listing.returncode == 1
    assert "error: broken was skipped" in listing.stdout
