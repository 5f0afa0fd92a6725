"""What `ignore`, `tiles` and `rotations` each gain, on real images. It needs COVGEO_DATA.

This measures accuracy and not speed, and takes several minutes.
"""

import harness  # isort: skip  (first, as it sets the threads)

import warnings

import numpy as np
from PIL import Image, ImageDraw
from sklearn.metrics import roc_auc_score

from covgeo.vision import PatchMixture

RNG = np.random.default_rng(0)


def images(pattern):
    paths = sorted((harness.DATA / "images").glob(pattern))
    return [Image.open(path).convert("RGB") for path in paths]


def compare(title, train, good, flawed, option, **settings):
    cells = []
    for chosen in {}, option:
        model = PatchMixture(**settings, **chosen).fit(train)
        scores, labels = model.score(good + flawed), np.repeat([0, 1], [len(good), len(flawed)])
        rejected, found = np.bincount(labels, scores > model.threshold).astype(int)
        auroc = roc_auc_score(labels, scores)
        cells.append(f"{auroc:.2f}; {found} of {len(flawed)}; {rejected} of {len(good)}")
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def ignore():
    """A round window in the bottle's mouth shows a piece of some other picture each time."""
    clutter = images("screw/train/good/*") + images("magnetic_tile/test/*/exp1*")
    mask = Image.new("1", (256, 256))
    ImageDraw.Draw(mask).circle((128, 128), 45, fill=1)

    def cluttered(pattern, count):
        chosen = images(f"bottle/{pattern}/*")[:count]
        others = (clutter[each].resize(mask.size) for each in RNG.permutation(len(clutter)))
        return [Image.composite(next(others), image, mask) for image in chosen]

    sets = (cluttered(each, 20) for each in ("train/good", "test/good", "test/broken_small"))
    compare("ignore", *sets, {"ignore": mask}, image_size=224)


def tiles():
    """Four magnetic tiles to an image, of which one may have a blowhole."""

    def mosaics(firsts, others):
        fours = ([first, *RNG.choice(np.array(others), 3, replace=False)] for first in firsts)
        return [np.vstack([np.hstack(four[:2]), np.hstack(four[2:])]) for four in fours]

    train, good = images("magnetic_tile/train/good/*"), images("magnetic_tile/test/good/*")
    flawed = images("magnetic_tile/test/blowhole/*")
    sets = mosaics(train[::7], train), mosaics(good[::3], good), mosaics(flawed, good)
    compare("tiles", *sets, {"tiles": (2, 2)}, image_size=224)


def rotations():
    train, good, flawed = (
        images(f"screw/{each}/*") for each in ("train/good", "test/good", "test/defective")
    )
    compare("rotations", train[:5], good, flawed, {"rotations": True})


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "5 good images are too few")
    print("AUROC; defects found; good parts rejected\n\n| Option | Without | With |\n|---|---|---|")
    for trial in ignore, tiles, rotations:
        trial()
