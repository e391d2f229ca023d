"""The methods with which a linear estimator exports its rule."""

import json
from typing import Literal

from wdro_fw.estimators.linear.export.rule import Node, scoring_rule
from wdro_fw.estimators.linear.fitted import FittedLinear


class ExportMixin(FittedLinear):
    def _rule(self) -> Node:
        layout = self._layout
        return scoring_rule(layout, self.coef_, self.intercept_, self.loss_, self._class_list())

    def to_json(self) -> str:
        """Export the whole scoring rule, with its encoding, for serving without this package.

        Of a `DROQuantileRegressor`, export each of `estimators_`.

        Returns
        -------
        str
            A JSON document.
        """
        return json.dumps(self._rule(), allow_nan=False)

    def to_sql(
        self,
        dialect: str = "sqlite",
        method: Literal["predict", "decision_function", "predict_proba"] = "predict",
    ) -> str:
        """Export the model as SQL.

        Of a `DROQuantileRegressor`, export each of `estimators_`.

        Parameters
        ----------
        dialect : str, default="sqlite"
            Any dialect of sqlglot.
        method : {"predict", "decision_function", "predict_proba"}, default="predict"
            What to compute. "decision_function" gives the linear score, and "predict_proba" the
            probability of the second of two classes.

        Returns
        -------
        str
            One SQL expression of the table's columns. An array's are called x0, x1 and so on.
        """
        from wdro_fw.estimators.linear.export.sql import as_sql

        return as_sql(self._rule(), dialect, method)
