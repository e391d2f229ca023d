"""Takes what `register_plugin` added to the worker processes of joblib."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

import cloudpickle
from joblib import Parallel, delayed

from wdro_fw.plugins.registry import registry

Result = TypeVar("Result")


class AddedPlugins:
    """Unpickling it registers, in that process, the plugins that were added to this one."""

    def __reduce__(self) -> tuple[Callable[..., None], tuple[dict[str, bytes]]]:
        pickled = {}
        for package, parts in registry().added.items():
            with suppress(Exception):  # a job that does not use this plugin must still run
                pickled[package] = cloudpickle.dumps(parts)
        return _receive, (pickled,)


def _receive(pickled: dict[str, bytes]) -> None:
    for package, parts in pickled.items():
        with suppress(Exception):
            registry().add(cloudpickle.loads(parts), package, is_local=True)


def _call(_: object, job: Callable[[], Result]) -> Result:
    return job()


def in_parallel(n_jobs: int | None, jobs: Iterable[Callable[[], Result]]) -> list[Result]:
    return list(Parallel(n_jobs)(delayed(_call)(AddedPlugins(), job) for job in jobs))


def with_plugins(state: dict[str, Any]) -> dict[str, Any]:
    """An estimator's state for pickle, such as on its way to a worker of a grid search."""
    return {"_plugins": AddedPlugins(), **state} if registry().added else state
