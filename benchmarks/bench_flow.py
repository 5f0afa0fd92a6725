"""The geodesic flow kernel beside the same method on scikit-learn's full-SVD PCA."""

import tracemalloc

from harness import compare, duration, fastest, heading, relative_error

# isort: split
import numpy as np
from sklearn.decomposition import PCA

from covgeo import grassmann
from covgeo.estimators import GeodesicFlowKernel

COMPONENTS = 20


def domains(rows, features):
    """Two domains with a slowly falling spectrum, as deep features have."""
    random = np.random.default_rng(0)
    spreads = np.arange(1, features + 1) ** -0.5 * random.uniform(0.5, 1.5, (2, 1, features))
    return random.normal(size=(2, rows, features)) * spreads


def ours(source, target):
    flow = GeodesicFlowKernel(COMPONENTS).fit(source, X_target=target)
    return flow.transform(source), flow.transform(target)


def on_full_svd(source, target):
    bases = [PCA(COMPONENTS, svd_solver="full").fit(X).components_.T for X in (source, target)]
    factor = grassmann.flow_factor(*bases)
    return source @ factor, target @ factor


def kernel_error(found, expected):
    """Features are defined up to their signs, and their inner products are not."""
    return relative_error(found[0] @ found[1].T, expected[0] @ expected[1].T)


def main():
    heading(f"Geodesic flow kernel, d = {COMPONENTS}: fit and transform", "full-SVD PCA")
    for rows, features, target in (1000, 800, None), (1000, 4096, 5), (2000, 4096, 5):
        pair = domains(rows, features)
        compare(
            f"{rows:,} rows in each domain, D = {features:,}",
            lambda pair=pair: ours(*pair),
            lambda pair=pair: on_full_svd(*pair),
            target,
            kernel_error,
        )

    pair = domains(500, 50_000)
    tracemalloc.start()
    seconds, _ = fastest(lambda: ours(*pair))
    peak = tracemalloc.get_traced_memory()[1]
    print(
        f"\n500 rows a domain at D = 50,000 take {duration(seconds)}, and {peak / 1e6:.0f} MB "
        f"beside the {pair.nbytes / 1e6:.0f} MB of input. One D×D array would take 20,000 MB."
    )


if __name__ == "__main__":
    main()
