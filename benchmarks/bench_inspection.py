"""The time to score an image with an exported model, beside the same model on torch."""

import harness  # isort: skip  (first, as it sets the threads)

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from covgeo.vision import PaDiM, PatchMixture
from covgeo.vision._engine import Exported, exported


def write_weaves(folder, count):
    """Different 256-pixel PNG files of a noisy weave. What they show does not affect the cost."""
    rng = np.random.default_rng(0)
    x, y = np.sin(np.arange(256) / 3 + rng.uniform(0, 6, (2, 1)))
    for number in range(count):
        weave = 110 + 60 * np.outer(y, x)[..., None] + rng.integers(0, 16, (256, 256, 3))
        Image.fromarray(weave.astype(np.uint8)).save(folder / f"{number}.png", compress_level=1)
    return [folder / f"{number}.png" for number in range(count)]


def compare(title, model, paths, target):
    """Print a row, and return the bytes that the file holds beside the backbone's weights."""
    tested, *good = paths
    onnx = Exported(content := exported(model.fit(good)))
    jobs = (lambda each=each: each.score(tested) for each in (onnx, model))
    harness.compare(title, *jobs, target, tolerance=1e-3, budget=8)
    weights = model._encoder().extractor.parameters()
    return len(content) - 4 * sum(each.numel() for each in weights)


def main():
    harness.heading("Visual inspection: one image, exported", "on torch")
    with tempfile.TemporaryDirectory() as folder:
        paths, rate = write_weaves(Path(folder), 5), {"false_alarm_rate": 0.2}
        size = compare("PatchMixture", PatchMixture(**rate), paths, 2)
        compare("PaDiM on ResNet-18", PaDiM("microsoft/resnet-18", **rate), paths, None)
    print(f"\nThe mixture's scorer takes {size / 1e6:.1f} MB beside the backbone (target: 15).")


if __name__ == "__main__":
    main()
