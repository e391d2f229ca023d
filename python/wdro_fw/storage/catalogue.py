"""The only classes that a file can make `load` build.

Their names, their fields and the estimators' fitted attributes are the stored format. Renaming one
needs a new format version and a migration.
"""

from sklearn import model_selection

from wdro_fw.ambiguity.divergence import KL, ChiSquare, TotalVariation
from wdro_fw.ambiguity.wasserstein import Wasserstein
from wdro_fw.contracts.solver import Solution
from wdro_fw.cross_validation import RadiusSearch
from wdro_fw.decisions.base import Items
from wdro_fw.decisions.newsvendor import Newsvendor
from wdro_fw.decisions.portfolio import Portfolio
from wdro_fw.estimators.classification import DROClassifier, GWGLClassifier
from wdro_fw.estimators.regression import DRORegressor, GWGLRegressor
from wdro_fw.losses.classification import Hinge, Logistic, Multinomial
from wdro_fw.losses.regression import Absolute, EpsilonInsensitive, Huber, Pinball, Squared
from wdro_fw.norms.groups import GroupNorm
from wdro_fw.norms.lp import Lp
from wdro_fw.norms.weighted import Mahalanobis, Weighted
from wdro_fw.outliers.detector import OutlierDetector
from wdro_fw.outliers.leverage import Leverage
from wdro_fw.prescription.knn import DROKNNRegressor, Reference
from wdro_fw.prescription.outcomes import OutcomeModel
from wdro_fw.prescription.prescriber import Prescriber
from wdro_fw.prescription.support import Support
from wdro_fw.supports import Box, Polyhedron
from wdro_fw.tables.columns import CategoryColumn, NumberColumn
from wdro_fw.tables.encoding import Encoding


def _by_name(*classes: type) -> dict[str, type]:
    return {cls.__name__: cls for cls in classes}


ESTIMATORS = _by_name(
    DRORegressor,
    GWGLRegressor,
    DROClassifier,
    GWGLClassifier,
    OutlierDetector,
    DROKNNRegressor,
    Prescriber,
    Portfolio,
    Newsvendor,
)

RECORDS = _by_name(
    *(Absolute, EpsilonInsensitive, Huber, Pinball, Squared, Hinge, Logistic, Multinomial),
    *(Lp, GroupNorm, Mahalanobis, Weighted, Wasserstein, Box, Polyhedron),
    *(KL, ChiSquare, TotalVariation),
    *(Solution, RadiusSearch, Encoding, NumberColumn, CategoryColumn, Leverage),
    *(Reference, OutcomeModel, Support, Items),
)

SPLITTERS = {
    name: cls
    for name, cls in vars(model_selection).items()
    if isinstance(cls, type) and hasattr(cls, "get_n_splits")
}
