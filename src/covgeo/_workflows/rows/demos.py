"""The tables on which `covgeo monitor` and `covgeo outliers` run when they are given none."""

import logging
from pathlib import Path

import numpy as np


def plant(folder: Path, *, faulty: bool) -> Path:
    """Write two days of normal operation, or a third with two faults. There is a row a minute."""
    import pandas as pd
    from scipy.signal import lfilter

    random, count = np.random.default_rng(int(faulty)), 1440 if faulty else 2880

    def wandering(memory: float) -> np.ndarray:
        noise = random.normal(scale=np.sqrt(1 - memory**2), size=count + 200)
        return lfilter([1], [1, -memory], noise)[200:]

    load, weather = wandering(0.95), wandering(0.9)
    table = pd.DataFrame(
        {
            "time": pd.date_range(
                "2025-03-05" if faulty else "2025-03-03", periods=count, freq="min"
            ),
            "flow": 120 + 8 * load + wandering(0.3),
            "pressure": 3.2 + 0.25 * load + 0.04 * wandering(0.5),
            "current": 14 + 1.1 * load + 0.15 * wandering(0.2),
            "inlet": 18 + 1.5 * weather + 0.2 * wandering(0.5),
            "outlet": 31 + 1.4 * weather - 0.9 * load + 0.25 * wandering(0.6),
            "vibration": 2 + 0.1 * load + 0.06 * random.standard_t(6, count),
        }
    )
    story = "two days of a simulated cooling loop."
    if faulty:
        table.loc[480:569, "pressure"] -= 0.3  # well within its usual range
        table.loc[1080:, "vibration"] += np.linspace(0.4, 1, count - 1080)
        story = (
            "a simulated cooling loop. It leaks from 08:00 to 09:30, and a bearing fails at 18:00."
        )
    logging.getLogger("covgeo").info(f"No table was given, so this is {story}")
    table.to_csv(
        path := folder / f"{'later' if faulty else 'normal'}.csv", index=False, float_format="%.3f"
    )
    return path


def wine(folder: Path) -> Path:
    from sklearn.datasets import load_wine

    logging.getLogger("covgeo").info("No table was given, so this is scikit-learn's wine data.")
    data = load_wine(as_frame=True)
    table = data.data.assign(cultivar=data.target_names[data.target])
    table.to_csv(folder / "wine.csv", index=False)
    return folder / "wine.csv"
