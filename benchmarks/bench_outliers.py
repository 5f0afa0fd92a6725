"""The accuracy tables of docs/outliers.md."""

import harness  # isort: skip

import warnings

import numpy as np
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

from covgeo.estimators import OutlierDetector

RATE = 0.01
MODELS = {
    "`OutlierDetector()`": lambda: OutlierDetector(false_alarm_rate=RATE),
    "`robust=True`": lambda: OutlierDetector(True, false_alarm_rate=RATE),
    '`calibration="gaussian"`': lambda: OutlierDetector(
        false_alarm_rate=RATE, calibration="gaussian"
    ),
    "`IsolationForest`": lambda: IsolationForest(contamination=RATE, random_state=0),
}


def on_table(make, X, y):
    """The AUROC on the table's own rows, and the AUROC and false alarms on new ones."""
    own = roc_auc_score(y, -make().fit(X).score_samples(X))
    normal = np.random.default_rng(0).permutation(np.flatnonzero(y == 0))
    fitted = np.isin(np.arange(len(X)), normal[: int(0.6 * len(normal))])
    model, X, y = make().fit(X[fitted]), X[~fitted], y[~fitted]
    return own, roc_auc_score(y, -model.score_samples(X)), np.mean(model.predict(X[y == 0]) < 0)


def real_tables():
    tables = [np.load(path) for path in sorted((harness.DATA / "tables/adbench").glob("*.npz"))]
    print(f"\n## {len(tables)} ADBench tables, at 1%\n")
    print("| | Own rows: AUROC | New rows: AUROC | false alarms | on the worst table |")
    print("|---|--:|--:|--:|--:|")
    for name, make in MODELS.items():
        own, new, false = np.transpose([on_table(make, each["X"], each["y"]) for each in tables])
        print(
            f"| {name} | {own.mean():.3f} | {new.mean():.3f} | {false.mean():.1%} | "
            f"{false.max():.1%} |"
        )


def simulated_tables(fits=20):
    models = list(MODELS.items())[:3]
    print(f"\n## False alarms at 1% on fitted rows and new ones, over {fits} fits\n")
    print(f"| Rows × columns | Law | {' | '.join(dict(models))} |\n|---|---|--:|--:|--:|")
    rng = np.random.default_rng(0)
    for count, size, tails in [
        *[(15, 8, None), (100, 30, None), (60, 200, None), (1000, 10, None)],
        *[(200, 5, 3), (1000, 10, 3)],
    ]:
        root = np.linalg.cholesky(0.8 ** np.abs(np.subtract.outer(*[np.arange(size)] * 2)))
        draws = rng.normal(size=(fits, count + 1000, size)) @ root.T
        if tails:
            draws /= np.sqrt(rng.chisquare(tails, (fits, count + 1000, 1)) / tails)
        cells = []
        for _, make in models:
            flags = []
            for X in draws:
                model = make()
                flags.append(np.r_[model.fit_predict(X[:count]), model.predict(X[count:])] < 0)
            own, new = np.split(np.array(flags), [count], axis=1)
            cells.append(f"{own.mean():.1%}, {new.mean():.1%}")
        law = f"t, {tails} d.f." if tails else "Gaussian"
        print(f"| {count:,} × {size} | {law} | {' | '.join(cells)} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    simulated_tables()
    if harness.DATA is None:
        print("\nCOVGEO_DATA is not set, so the real tables are left out.")
    else:
        real_tables()
