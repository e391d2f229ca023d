"""The entries that several estimators share. In a docstring, `$name` stands for one of them."""

from inspect import cleandoc
from string import Template
from typing import TypeVar

Class = TypeVar("Class", bound=type)

TEXTS = {
    "regression_loss": """
    loss : str or Loss, default="absolute"
        What the prediction aims at: "absolute" fits the median, and "squared" the mean. The others
        are "pinball", "huber" and "epsilon_insensitive"; with a log link "poisson", "gamma" and
        "tweedie"; and a plugin's name. An object sets the details, as in `Tweedie(power=1.2)`.
    """,
    "classification_loss": """
    loss : str or Loss, default="logistic"
        "logistic" (multinomial with more than two classes), "hinge", or a plugin's name.
    """,
    "ambiguity": """
    ambiguity : str or AmbiguitySet, default="wasserstein"
        The ball of distributions around the data. "wasserstein" moves the rows, and "kl", "chi2",
        "tv" and "cvar" reweight them. "worst_group" takes the worst of the `groups` of a linear
        model's `fit`. An object sets the details, as in `Wasserstein(norm="linf", target_cost=2)`.
    """,
    "radius": """
    radius : float, {"auto", "cv"} or list of float, default="auto"
        The size of the ball, as a distance from the data. "auto" is a quick search for the least
        loss on new rows. "cv" tries 30 radii on every fold, and a list tries those radii.
    """,
    "groups": """
    groups : array-like, mapping or "cluster", optional
        The columns that are kept or dropped together: one label per column, or lists of columns
        as for `GroupNorm`. "cluster" groups correlated columns. A table's columns may be given by
        name, as in `{"size": ["height", "weight"]}` or `[["height", "weight"]]`. Any other column,
        with its levels or its curve and its indicator of empty cells, is a group of its own, and
        so is each interaction. By default each column is its own group.
    """,
    "group_options": """
    group_weights : mapping or array-like, optional
        Each group's factor in the penalty, as for the `weights` of `GroupNorm`. By default it is
        the square root of the group's size. 0 leaves a group unpenalised, and inf leaves it out.
    n_groups : int, optional
        For `groups="cluster"`, the number of clusters. By default the largest gap between
        eigenvalues sets it.
    ambiguity : str or AmbiguitySet, default="wasserstein"
        "worst_group" fits the worst of the groups of rows that `fit` is given. A `WorstGroup` or a
        `Wasserstein` may set `min_rows` or `order`.
    """,
    "class_weight": """
    class_weight : "balanced" or mapping, optional
        A weight for each label, as in scikit-learn. "balanced" gives all classes the same total.
    """,
    "terms": """
    smooth : bool or list of columns, default=False
        True lets every numeric column have a curve, and a list lets those columns. A curve is
        straight between its knots, and has only the knots that the data support. Here and in the
        next two parameters, a table's columns go by name and an array's by position.
    interactions : list of pairs of columns, optional
        The pairs whose product is a term, such as `[("age", "sex")]`.
    monotonic : mapping or list, optional
        For each column, 1 if predictions may only rise with it, -1 if they may only fall, or 0 if
        they are free. A mapping may leave out the free columns. An ordered category rises in its
        declared order.
    """,
    "categorical": """
    categorical : column name or list of them, optional
        The columns of a table that hold categories coded as numbers.
    """,
    "cv": """
    cv : int, splitter or list of splits, default=5
        The folds that choose the radius, unless it is a number. For rows in time, pass
        `TimeSeriesSplit`.
    """,
    "confidence": """
    confidence : float, optional
        With it, the search takes the least radius at which `solution_.objective` bounds the true
        mean loss with this probability. With `groups`, that is the loss of one new group.
    """,
    "solving": """
    standardize : bool, default=True
        Measure the radius in standard deviations of each column and of a response, so that
        predictions do not depend on their units. A column of two values, such as a level's
        indicator, is measured by the step between them. Coefficients keep the data's units.
    fit_intercept : bool, default=True
        Whether to fit an intercept, which is never penalised.
    solver : str or Solver, default="auto"
        "auto" takes the native solver where it fits, and otherwise cvxpy. A name such as "native",
        "cvxpy" or "SCS" picks one.
    tol : float, default=1e-6
        The relative duality gap to reach.
    max_iter : int, default=5000
        The limit on Newton steps.
    """,
    "decision_solver": """
    solver : str or Solver, default="auto"
        "auto", a solver, a registered name, or one of cvxpy's backends such as "HIGHS".
    tol : float, default=1e-6
        The relative gap to reach.
    """,
    "n_threads": """
    n_threads : int, optional
        The threads of the compiled code. By default it takes the cores that the process may use,
        capped by `OMP_NUM_THREADS`.
    """,
    "n_jobs": """
    n_jobs : int, optional
        How many folds joblib runs at once.
    """,
    "verbose": """
    verbose : bool, default=False
        Show a progress bar.
    """,
    "goal": """
    goal : {"minimize", "maximize"}
        "minimize" if lower outcomes are better, and "maximize" if higher ones are.
    """,
    "costs": """
    costs : mapping, optional
        What each action costs, in the units of the outcome. A cost counts against its action,
        whatever the goal.
    """,
    "regression_model": """
    coef_ : ndarray of shape (n_coefs,)
        The coefficients, in the data's units.
    intercept_ : float
        The intercept, in the data's units.
    """,
    "classification_model": """
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    coef_ : ndarray of shape (1, n_coefs) or (n_classes, n_coefs)
        One row for two classes, and otherwise one per class.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The intercept for each row of `coef_`.
    """,
    "fitted_groups": """
    groups_ : dict
        The names of the coefficients in each group.
    groups_kept_ : list
        The labels of the groups with a nonzero coefficient.
    """,
    "fitted_radius": """
    radius_ : float
        The radius as a number.
    radius_search_ : RadiusSearch or None
        The held-out loss at each radius, if the radius was "cv" or a list.
    """,
    "linear_fit": """
    coef_names_ : list of str
        What each coefficient multiplies.
    feature_importances_ : ndarray of shape (n_columns,)
        For each column of X, the length of its standardised coefficients.
    solution_ : Solution
        The worst-case expected loss, its lower bound and gap, the status and the solver.
    loss_ : Loss
        The loss as an object.
    ambiguity_ : AmbiguitySet
        The ball as an object.
    feature_scale_ : ndarray of shape (n_coefs,)
        The unit in which the radius measures each feature.
    feature_spread_ : ndarray of shape (n_coefs,) or None
        Each feature's standard deviation, or its root mean square if there is no intercept. It is
        None without `standardize`.
    target_scale_ : float
        The unit in which it measures y.
    n_rows_ : int
        How many rows had any weight.
    n_iter_ : int
        How many iterations the solver took.
    """,
    "columns_seen": """
    n_features_in_ : int
        The number of columns of X in the fit.
    feature_names_in_ : ndarray of shape (n_columns,)
        Their names, if X was a table whose column names are all strings.
    """,
}


def with_shared_text(cls: Class) -> Class:
    """Fill in the shared entries of a class's docstring."""
    if cls.__doc__:  # python -OO drops it
        texts = {name: cleandoc(text).rstrip() for name, text in TEXTS.items()}
        cls.__doc__ = Template(cleandoc(cls.__doc__)).substitute(texts)
    return cls
