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


def in_parallel(
    n_jobs: int | None,
    jobs: Iterable[Callable[[], Result]],
    on_done: Callable[[], object] | None = None,
) -> list[Result]:
    calls, results = (delayed(_call)(AddedPlugins(), job) for job in jobs), []
    if on_done is None:
        return list(Parallel(n_jobs)(calls))
    for result in Parallel(n_jobs, return_as="generator")(calls):
        results.append(result)
        on_done()
    return results


def with_plugins(state: dict[str, Any]) -> dict[str, Any]:
    """An estimator's state for pickle, such as on its way to a worker of a grid search."""
    return {"_plugins": AddedPlugins(), **state} if registry().added else state
