"""PaDiM's peak memory against the number of images, its speed, and its share outside the backbone.

Each fit runs in a process of its own, which reports its peak resident memory.
"""

import harness  # isort: skip  (first, as it sets the threads)

import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

FAST, DEFAULT = "microsoft/resnet-18", "facebook/dinov2-small"
SIZE = 224


def write_weaves(folder, count):
    """Different 256-pixel PNG files of a noisy weave. What they show does not affect the cost."""
    rng = np.random.default_rng(0)
    for number in range(count):
        x, y = np.sin(np.arange(256) / 3 + rng.uniform(0, 6, (2, 1)))
        weave = 110 + 60 * np.outer(y, x)[..., None] + rng.integers(0, 16, (256, 256, 3))
        Image.fromarray(weave.astype(np.uint8)).save(folder / f"{number}.png", compress_level=1)
    return [folder / f"{number}.png" for number in range(count)]


def timed(job, clock):
    """Seconds that `job` takes, and the share of them spent outside the backbone."""
    clock.clear()
    start = time.perf_counter()
    job()
    seconds = time.perf_counter() - start
    return seconds, 1 - sum(clock) / seconds


def measure(name, paths):
    from covgeo.vision import PaDiM
    from covgeo.vision._backbones import load_backbone

    network, clock = load_backbone(name, None, SIZE), []

    def backbone(pixels):
        start = time.perf_counter()
        maps = network(pixels)
        clock.append(time.perf_counter() - start)
        return maps

    model = PaDiM(backbone, image_size=SIZE)
    fitting, outside_fit = timed(lambda: model.fit(paths), clock)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    model.score(paths[0])  # factors the covariances
    scoring, outside_score = timed(lambda: model.score(paths[:50]), clock)
    print(
        f"| {name} | {model.count:,} | {peak / 1e6:,.0f} MB | {harness.duration(fitting)} "
        f"| {len(paths) / fitting:.1f} | {outside_fit:.0%} "
        f"| {50 / scoring:.1f} | {outside_score:.0%} |",
        flush=True,
    )
    return peak


def main():
    print("\n## Visual inspection\n")
    print(
        "| Backbone | Images | Peak memory | Fit | Fitted a second | Outside the backbone "
        "| Scored a second | Outside the backbone |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|--:|", flush=True)
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh_process,
    ):
        paths = write_weaves(Path(folder), 2000)
        _, few, many = (
            fresh_process.submit(measure, name, paths[:count]).result()
            for name, count in [(DEFAULT, 50), (FAST, 200), (FAST, 2000)]
        )
    print(f"\nPeak memory for 2,000 images is {many / few:.3f} times that for 200 (target: 1.1).")
    if many > 1.1 * few:
        raise SystemExit("Peak memory grows with the number of images.")


if __name__ == "__main__":
    main()
