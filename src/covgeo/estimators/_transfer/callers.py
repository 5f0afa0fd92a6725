"""Refusing the pipelines that would fit on a target in the wrong form.

scikit-learn tells a step nothing of its pipeline, and no look at the numbers can tell a target that
has skipped a step from one that has drifted. So the pipeline is looked for among the callers.
"""

import inspect
from collections.abc import Iterable, Iterator
from typing import Any

from sklearn.base import BaseEstimator, is_classifier
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

HOW_TO_ROUTE = (
    "Turn on sklearn.set_config(enable_metadata_routing=True), build the pipeline with "
    "transform_input=['X_target'], and call fit(X, y, X_target=...). Or stack both domains in X, "
    "and give sample_domain."
)


def refuse_skipped_steps(estimator: BaseEstimator, X_target: object) -> None:
    """Stop if X has passed steps on its way to this `fit` that `X_target` has not."""
    for pipeline, metadata, earlier, _ in _pipelines(estimator):
        keys = {k for k, value in metadata.items() if k.endswith("X_target") or value is X_target}
        if earlier and keys - set(pipeline.transform_input or ()):
            listed = ", ".join(type(step).__name__ for step in earlier)
            raise ValueError(
                f"X_target would skip the pipeline's earlier steps ({listed}). {HOW_TO_ROUTE}"
            )


def refuse_mask_as_class(estimator: BaseEstimator) -> None:
    """Stop if another step of the pipeline would take the label -1 for a class."""
    for _, _, earlier, later in _pipelines(estimator):
        for step in _learning_every_label(earlier + later):
            wrap = (
                "Wrap it in sklearn.semi_supervised.SelfTrainingClassifier(..., max_iter=0), which "
                "leaves such rows out"
            )
            raise ValueError(
                f"{type(step).__name__} would learn the target's label -1 as a class. "
                f"{wrap if is_classifier(step) else 'Remove that step'}, or give the target as "
                "X_target with transform_input."
            )


def _learning_every_label(steps: Iterable[Any]) -> Iterator[BaseEstimator]:
    """The supervised estimators among the steps, however nested, that do not leave masks out."""
    for step in steps:
        if isinstance(step, Pipeline | FeatureUnion):
            parts = step.steps if isinstance(step, Pipeline) else step.transformer_list
            yield from _learning_every_label(part for _, part in parts)
        elif hasattr(step, "estimator") and hasattr(step, "refit"):  # a search
            yield from _learning_every_label([step.estimator])
        elif isinstance(step, BaseEstimator) and _needs_labels(step) and not _knows_masks(step):
            yield step


def _needs_labels(step: BaseEstimator) -> bool:
    """scikit-learn's selectors by score do not say so in their tags."""
    return get_tags(step).target_tags.required or hasattr(step, "score_func")


def _knows_masks(step: BaseEstimator) -> bool:
    homes = [kind.__module__ for kind in type(step).__mro__]
    known = any(home.startswith(("sklearn.semi_supervised", "skada")) for home in homes)
    return known or has_fit_parameter(step, "sample_domain")


def _pipelines(estimator: BaseEstimator) -> Iterator[tuple[Pipeline, dict[str, Any], list, list]]:
    """Each pipeline that is fitting the estimator, its metadata, and its steps before and after."""
    inside: list[object] = [estimator]
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name not in ("fit", "fit_transform", "fit_predict"):
            continue
        caller = frame.f_locals.get("self")
        if isinstance(caller, Pipeline):
            steps = [step for _, step in caller.steps if step not in (None, "passthrough")]
            key: Any = type if caller.memory else id  # with a memory, it fits clones of its steps
            if places := [k for k, step in enumerate(steps) if key(step) in map(key, inside)]:
                metadata = frame.f_locals.get("params", {})
                yield caller, metadata, steps[: places[0]], steps[places[0] + 1 :]
        inside.append(caller)
