"""One run of `covgeo adapt`, and the ways to show it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import pairwise_distances_argmin
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from covgeo import grassmann
from covgeo._errors import listing, spelling, warn
from covgeo._files.domains import Domain, no_classes
from covgeo.estimators import GeodesicFlowClassifier, GeodesicFlowKernel
from covgeo.grassmann._engine import pca_basis

_CURVE_LENGTH = 50


class Adaptation:
    """Ranks the sources, and labels the target from the best."""

    def __init__(
        self, sources: Sequence[Domain], target: Domain, components: int | None, scale: str
    ) -> None:
        self.target = target
        for source in sources:
            _check_labels(source)
        flows = [_flow(source, target, components, scale) for source in sources]
        # Scores compare only at one dimension. They would also count a gain that fitting removes.
        alike = "none" if scale == "none" else "each"
        d = min(flow.n_components_ for flow in flows)
        scores = [grassmann.rank_of_domain(*_scaled(s.X, target.X, alike), d) for s in sources]
        order = np.argsort(scores, kind="stable")
        self.ranking = [(sources[index], scores[index]) for index in order]
        self.source, self.angles = sources[order[0]], flows[order[0]].angles_

        self.Xs, self.Xt = _scaled(self.source.X, target.X, scale)
        self.model = GeodesicFlowClassifier(components)
        self.predicted = self.model.fit(self.Xs, self.source.labels, self.Xt).target_labels_
        self.truth = _in_spelling_of(self.model.classes_, target)
        self.known = self.truth != ""
        self.before: Any = None
        self.linear: Any = None
        self.after: Any = None
        if self.known.any():
            nearest = _nearest(self.Xt[self.known], self.Xs)
            self.before = np.mean(self.source.labels[nearest] == self.truth[self.known])
            linear = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
            linear.fit(self.Xs, self.source.labels)
            self.linear = linear.score(self.Xt[self.known], self.truth[self.known])
            self.after = np.mean(self.predicted[self.known] == self.truth[self.known])

    def summary(self) -> dict[str, Any]:
        return {
            "source": self.source.path,
            "ranking": [{"source": s.path, "rank_of_domain": score} for s, score in self.ranking],
            "angles_degrees": np.degrees(self.angles),
            "labelled_rows": self.known.sum(),
            "accuracy_before": self.before,
            "accuracy_linear": self.linear,
            "accuracy_after": self.after,
            "predictions": self.predicted,
        }

    def table(self) -> tuple[list[str], Iterable[Sequence[object]]]:
        columns: dict[str, Any] = {
            "row": range(1, len(self.predicted) + 1),
            "predicted": self.predicted.tolist(),
        }
        if self.known.any():
            columns["label"] = self.truth.tolist()
        for name, cells in self.target.text.items():
            while name in columns:
                name = f"input_{name}"
            columns[name] = cells
        return list(columns), zip(*columns.values(), strict=True)

    def draw(self, figure: Any) -> None:
        from covgeo import plot

        angles, curve, before, after = figure.subplots(2, 2).flat
        Xs, Xt, model = self.Xs, self.Xt, self.model
        length = min(pca_basis(X, _CURVE_LENGTH).shape[1] for X in (Xs, Xt))
        plot.principal_angles(self.angles, ax=angles).set_title("Principal angles")
        plot.subspace_disagreement(grassmann.subspace_disagreement(Xs, Xt, length), ax=curve)
        curve.set_title("Subspace disagreement")
        plot.domains(Xs, Xt, ax=before).set_title("Before")
        moved = Xt @ model.components_.T * model.scale_ + model.shift_
        plot.domains(Xs @ model.components_.T, moved, ax=after).set_title("After")


def as_proportions(domain: Domain) -> Domain:
    sums = domain.X.sum(axis=1, keepdims=True)
    if (refused := ((domain.X < 0) | (sums == 0)).any(axis=1)).any():
        raise ValueError(
            f"{domain.path}, row {refused.argmax() + 1} is all zero or has a negative value, "
            "so it is no histogram. Remove that row, or leave out --proportions."
        )
    return domain._replace(X=domain.X / sums)


def _flow(source: Domain, target: Domain, components: int | None, scale: str) -> GeodesicFlowKernel:
    Xs, Xt = _scaled(source.X, target.X, scale)
    try:
        with spelling(n_components="--components "):
            return GeodesicFlowKernel(components).fit(Xs, X_target=Xt)
    except ValueError as error:
        raise ValueError(f"From {source.path} to {target.path}: {error}") from None


def _nearest(rows: np.ndarray, known: np.ndarray) -> np.ndarray:
    """scikit-learn searches in small tiles only in C order. Otherwise its tile is a gigabyte."""
    origin = known.mean(axis=0)
    return pairwise_distances_argmin(*(np.subtract(X, origin, order="C") for X in (rows, known)))


def _scaled(source: np.ndarray, target: np.ndarray, scale: str) -> tuple[np.ndarray, np.ndarray]:
    if scale == "none":
        return source, target
    # Less its first row, a constant column has no spread at all, not one of rounding errors.
    spreads = [(X - X[0]).std(axis=0) for X in (source, target)]
    if scale == "shared":
        spreads = [np.hypot(*spreads) / np.sqrt(2)] * 2
    origins = source.mean(axis=0), (source if scale == "shared" else target).mean(axis=0)
    Xs, Xt = (
        np.divide(X - origin, spread, out=np.zeros_like(X), where=spread > 0)
        for X, origin, spread in zip((source, target), origins, spreads, strict=True)
    )
    return Xs, Xt


def _check_labels(source: Domain) -> None:
    blank = source.labels == ""
    if blank.all():
        raise no_classes(source.path, source.contents)
    if blank.any():
        raise ValueError(
            f"{source.path}, row {blank.argmax() + 1}: the class is missing. "
            "Fill it in or remove that row."
        )
    classes = np.unique(source.labels).tolist()
    if len(classes) == 1:
        raise ValueError(f"{source.path} has only one class, {classes[0]!r}. Give at least two.")
    if len(classes) > max(20, len(blank) / 2):
        raise ValueError(
            f"{source.path} has {len(classes):,} classes in {len(blank):,} rows, which looks like "
            "a measurement or an id. Name the class with --label."
        )
    spellings = Counter(map(_folded, classes))
    if alike := [name for name in classes if spellings[_folded(name)] > 1]:
        warn(f"In {source.path}, {listing(alike)} look like one class, but are kept apart.")


def _folded(name: str) -> str:
    """Without letter case, a final full stop, or the ".0" that a column with gaps gives to 1."""
    return re.sub(r"\.$|(?<=\d)[.,]00?$", "", unicodedata.normalize("NFKC", name).casefold())


def _in_spelling_of(classes: np.ndarray, target: Domain) -> np.ndarray:
    """The target's labels as the source writes them, where only one class can be meant."""
    exact, counts = set(classes.tolist()), Counter(map(_folded, classes))
    spellings = {_folded(name): name for name in exact if counts[_folded(name)] == 1}
    labels = [
        name if name in exact else spellings.get(_folded(name), name)
        for name in target.labels.tolist()
    ]
    if foreign := sorted(set(labels) - {"", *classes}):
        warn(f"The source has no class {listing(foreign)}, so those target rows count as wrong.")
    return np.array(labels)
