"""The states of the scikit-learn objects that a saved pipeline may hold.

They are written in terms of public attributes, so that another release of scikit-learn reads them.
"""

import inspect
from typing import Any

import numpy as np

# Like the other kinds, these words are part of the format.
FOREIGN_KINDS = {
    "pipeline": ("sklearn.pipeline", "Pipeline"),
    "standard_scaler": ("sklearn.preprocessing", "StandardScaler"),
    "logistic_regression": ("sklearn.linear_model", "LogisticRegression"),
    "logistic_regression_cv": ("sklearn.linear_model", "LogisticRegressionCV"),
    "ridge_classifier": ("sklearn.linear_model", "RidgeClassifier"),
    "ridge_classifier_cv": ("sklearn.linear_model", "RidgeClassifierCV"),
    "sgd_classifier": ("sklearn.linear_model", "SGDClassifier"),
    "linear_svc": ("sklearn.svm", "LinearSVC"),
    "linear_discriminant": ("sklearn.discriminant_analysis", "LinearDiscriminantAnalysis"),
}

# What predicts or transforms. The rest of a fit, such as a path of coefficients, is left behind.
_FITTED = (
    *("n_features_in_", "feature_names_in_", "classes_", "coef_", "intercept_"),
    *("mean_", "var_", "scale_", "n_samples_seen_", "C_", "alpha_", "t_"),
    *("priors_", "means_", "xbar_", "scalings_"),
)
# A folder to cache in is no part of a model, and a list of folds holds an entry for each trial.
_NOT_KEPT = "memory", "cv"


def foreign_state(model: Any) -> dict[str, Any]:
    """Only the parameters that were set: a later release may have dropped or renamed the others."""
    from sklearn.utils.validation import check_is_fitted

    defaults = inspect.signature(type(model)).parameters
    parameters = {
        name: value
        for name, value in model.get_params(deep=False).items()
        if repr(value) != repr(defaults[name].default)
        and (name not in _NOT_KEPT or isinstance(value, int))
    }
    if "steps" in parameters:
        settings = (getattr(step, "_sklearn_output_config", {}) for _, step in model.steps)
        return {"parameters": parameters, "outputs": [each.get("transform") for each in settings]}
    check_is_fitted(model)
    if "_label_binarizer" in vars(model) and model._label_binarizer.y_type_.startswith(
        "multilabel"
    ):
        raise TypeError("Cannot save a classifier that gives a trial several labels. Use pickle.")
    fitted = {name: getattr(model, name) for name in _FITTED if hasattr(model, name)}
    if hasattr(model, "scalings_"):
        fitted["components"] = int(model._max_components)
    return {"parameters": parameters, "fitted": fitted}


def foreign_object(cls: type, state: dict[str, Any]) -> Any:
    """The inverse of `foreign_state`."""
    from sklearn.preprocessing import LabelBinarizer

    known = inspect.signature(cls).parameters.keys() - {"memory"}
    model = cls(**{name: value for name, value in state["parameters"].items() if name in known})
    if "outputs" in state:
        for (_, step), output in zip(model.steps, state["outputs"], strict=True):
            if output is not None:
                step.set_output(transform=output)
        return model
    fitted = state["fitted"]
    vars(model).update({name: fitted[name] for name in _FITTED if name in fitted})
    # Two kinds keep something that they predict with under a private name.
    if "components" in fitted:
        model._max_components = fitted["components"]
        model._n_features_out = min(fitted["components"], np.shape(fitted["scalings_"])[1])
    if cls.__name__.startswith("Ridge"):
        model._label_binarizer = LabelBinarizer(neg_label=-1).fit(fitted["classes_"])
    return model
