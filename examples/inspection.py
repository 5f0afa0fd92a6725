"""
Scratches on washers
====================

Find scratches on washers that lie anywhere on a belt, after seeing good washers only.

::

    python examples/inspection.py [PICTURE]

The washers are drawn here. Plain patches of pixels stand in for the pretrained network, so nothing
is downloaded: on real parts, use ``PatchMixture()`` with its defaults.
"""

import sys

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from covgeo.vision import PatchMixture

SIZE = 96


def washer(rng, scratched=False):
    y, x = np.mgrid[:SIZE, :SIZE] - rng.uniform(30, SIZE - 30, (2, 1, 1))
    image = 0.2 + 0.5 * np.clip(9 - abs(np.hypot(y, x) - 19), 0, 1)
    if scratched:
        turned = (x + 1j * y) * np.exp(1j * rng.uniform(0, 2 * np.pi))
        image[(abs(turned.real - 19) < 1) & (abs(turned.imag) < 6)] = 0.35
    return np.clip(image + rng.normal(0, 0.02, image.shape), 0, 1)


def patches(pixels):
    """Each overlapping square of 8 pixels, halved in size, as 16 channels."""
    small = torch.nn.functional.avg_pool2d(pixels[:, :1], 2)
    padded = torch.nn.functional.pad(small, [1] * 4, mode="replicate")
    squares = torch.nn.functional.unfold(padded, 4, stride=2)
    return squares.unflatten(2, (SIZE // 4, SIZE // 4))


def main(picture="inspection.png"):
    rng = np.random.default_rng(0)
    good = [washer(rng) for _ in range(60)]
    model = PatchMixture(patches, image_size=SIZE, group_repeats=False).fit(good)
    tested = [washer(rng, scratched) for scratched in (False, False, True, True)]

    figure = Figure(figsize=(10, 5.2), layout="constrained")
    columns = figure.subplots(2, len(tested), subplot_kw={"xticks": [], "yticks": []}).T
    for (above, below), part in zip(columns, model.inspect(tested), strict=True):
        verdict = f"{'rejected' if part.defective else 'passed'}, score {part.score:.1f}"
        print(verdict)
        above.imshow(part.source, cmap="gray", vmin=0, vmax=1)
        above.set_title(verdict)
        for left, top, width, height, *_ in model.defects(part.source):
            above.add_patch(Rectangle((left - 0.5, top - 0.5), width, height, fill=False, ec="red"))
        shown = below.imshow(part.anomaly_map, cmap="inferno", vmin=0, vmax=2 * model.threshold)
    bar = figure.colorbar(shown, ax=columns[:, 1], label="anomaly map")
    bar.set_ticks([0, model.threshold], labels=["0", "threshold"])
    figure.savefig(picture, dpi=80)
    print(f"Wrote {picture}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
