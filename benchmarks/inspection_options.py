"""What `ignore`, `tiles` and `rotations` each gain, on real images. It needs COVGEO_DATA.

This measures accuracy and not speed, and takes about half an hour.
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


def compare(train, good, flawed, option, **settings):
    """A row for each title and list of images in `flawed`."""
    rows = {title: [] for title in flawed}
    for chosen in {}, option:
        model = PatchMixture(**settings, **chosen).fit(train)
        usual = model.score(good)
        for title, parts in flawed.items():
            scores = np.r_[usual, model.score(parts)]
            labels = np.repeat([0, 1], [len(good), len(parts)])
            rejected, found = np.bincount(labels, scores > model.threshold).astype(int)
            auroc = roc_auc_score(labels, scores)
            rows[title].append(f"{auroc:.2f}; {found} of {len(parts)}; {rejected} of {len(good)}")
    for title, cells in rows.items():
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

    train, good, flawed = (cluttered(each, 20) for each in (*SPLITS[:2], "test/broken_small"))
    compare(train, good, {"ignore": flawed}, {"ignore": mask}, image_size=224)


def screws(title, count):
    train, good, flawed = (images(f"screw/{each}/*") for each in SPLITS)
    return train[:count], good, {title: flawed}


def tiles():
    """The screws' images have twice the side that the network is given."""
    compare(*screws("tiles", 40), {"tiles": (2, 2)}, image_size=224)


def specks():
    """Bottles at 1,344 pixels. The flawed ones are the good ones with a grey speck in the mouth."""
    train, good = (
        [image.resize((1344, 1344)) for image in images(f"bottle/{each}/*")[:20]]
        for each in SPLITS[:2]
    )
    places, flawed = np.random.default_rng(0), {}
    for width in 6, 10, 20:
        flawed[f"tiles, on specks of {width} pixels"] = parts = [image.copy() for image in good]
        for image in parts:
            centre = places.integers(550, 800, 2).tolist()
            ImageDraw.Draw(image).circle(centre, width / 2, fill=(110, 110, 110))
    compare(train, good, flawed, {"tiles": (3, 3)})


def rotations():
    compare(*screws("rotations", 5), {"rotations": True})


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "5 good images are too few")
    print("AUROC; defects found; good parts rejected\n\n| Option | Without | With |\n|---|---|---|")
    for trial in ignore, tiles, specks, rotations:
        trial()
