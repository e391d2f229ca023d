"""The errors and warnings that are particular to this package."""


class InfeasibleError(ValueError):
    """No values satisfy the constraints."""


class UnboundedError(ValueError):
    """The objective can be made as low as one likes."""


class SolverError(RuntimeError):
    """Every solver that takes the problem failed for numerical reasons."""


class PluginError(RuntimeError):
    """A part breaks its contract, or two packages registered the same name."""


class ContractError(PluginError, AssertionError, ValueError):
    """The maths of a part is wrong. It fails a check as an assertion, and a fit as bad input."""


class PluginWarning(UserWarning):
    """A plugin could not be loaded and was skipped."""


class ConstantModelWarning(UserWarning):
    """The fitted model ignores every feature. The message says why, and what would use them."""


class LevelWarning(UserWarning):
    """A category has levels that the fit did not see, that differ only in case, or of no order."""


class ModelFileError(ValueError):
    """A saved model is damaged, is from a newer release, or needs a plugin that is missing."""


class OverlapWarning(UserWarning):
    """The records hold few or no patients like these who received the action."""


class Refusal(Exception):
    """A solver found, only once it had compiled a form, that it cannot take it."""


class NotInMemory(ValueError):
    """Something needs the rows themselves, and they lie in a Dask collection."""

    def __init__(self, needs: str = "This needs", advice: str = "") -> None:
        super().__init__(needs, advice)

    def __str__(self) -> str:
        return (
            ("{} the rows in memory, not in a Dask collection: compute() a sample of it. {}")
            .format(*self.args)
            .rstrip()
        )


class OutOfTime(SolverError):
    def __init__(self, message: str = "No decision was found within time_limit.") -> None:
        super().__init__(message)
