"""What `ignore`, `tiles` and `rotations` each gain, on real images. It needs COVGEO_DATA.

This measures accuracy and not speed, and takes several minutes.
"""

import harness  # isort: skip  (first, as it sets the threads)

import warnings

import numpy as np
from PIL import Image, ImageDraw
from sklearn.metrics import roc_auc_score

from covgeo.vision import PatchMixture

SPLITS = "train/good", "test/good", "test/defective"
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
    """A round window in the bottle's mouth shows something else each time."""
    clutter = images("screw/train/good/*") + images("magnetic_tile/test/*/exp1*")
    mask = Image.new("1", (256, 256))
    ImageDraw.Draw(mask).circle((128, 128), 45, fill=1)

    def something():
        """A tinted piece of another picture."""
        piece = clutter[RNG.integers(len(clutter))].resize((512, 512))
        left, top = RNG.integers(256, size=2)
        tinted = np.asarray(piece)[top : top + 256, left : left + 256] * RNG.uniform(0.2, 1, 3)
        return Image.fromarray(tinted.astype(np.uint8))

    def cluttered(pattern, count):
        chosen = images(f"bottle/{pattern}/*")[:count]
        return [Image.composite(something(), image, mask) for image in chosen]

    sets = (cluttered(each, 20) for each in ("train/good", "test/good", "test/broken_small"))
    compare("ignore", *sets, {"ignore": mask}, image_size=224)


def screws(count):
    train, good, flawed = (images(f"screw/{each}/*") for each in SPLITS)
    return train[:count], good, flawed


def tiles():
    """The screws' images have twice the side that the network is given."""
    compare("tiles", *screws(40), {"tiles": (2, 2)}, image_size=224)


def specks():
    """Bottles at 1,344 pixels. The flawed ones have a grey speck of 10 pixels in the mouth."""
    train, tested = (
        [image.resize((1344, 1344)) for image in images(f"bottle/{each}/good/*")[:20]]
        for each in ("train", "test")
    )
    places = np.random.default_rng(0)
    for image in tested[10:]:
        ImageDraw.Draw(image).circle(places.integers(550, 800, 2).tolist(), 5, fill=(110, 110, 110))
    compare("tiles, on specks", train, tested[:10], tested[10:], {"tiles": (3, 3)}, image_size=224)


def rotations():
    compare("rotations", *screws(5), {"rotations": True})


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "5 good images are too few")
    print("AUROC; defects found; good parts rejected\n\n| Option | Without | With |\n|---|---|---|")
    for trial in ignore, tiles, specks, rotations:
        trial()
