import csv
import json
import os
import shutil
from html.parser import HTMLParser
from urllib.parse import unquote_to_bytes

import numpy as np
import pytest
from inspection_parts import SIZE, SPOT, parts, save_backbone, write
from PIL import Image
from sklearn.metrics import roc_auc_score

import covgeo
from covgeo.covariance import Moments
from covgeo.vision import PaDiM

MASK = np.zeros((SIZE, SIZE), np.uint8)
MASK[SPOT] = 255


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return save_backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="module")
def model(backbone, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "disc.model"
    covgeo.save(PaDiM(backbone, image_size=SIZE).fit(parts(20)), path)
    return path


@pytest.fixture
def disc(tmp_path):
    """An MVTec layout. Two of the "spots" are not there, so that no AUROC is 1."""
    write(tmp_path / "disc/train/good", parts(20))
    write(tmp_path / "disc/test/good", parts(5, seed=1))
    write(tmp_path / "disc/test/spot", [*parts(3, seed=2, flawed=True), *parts(2, seed=3)])
    write(tmp_path / "disc/ground_truth/spot", [MASK] * 5, "{:03}_mask.png")
    return tmp_path / "disc"


def rows_of(folder):
    with open(folder / "scores.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.texts, self.pictures = set(), [], []
        self.folder = folder
        self.feed((folder / "report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            self.pictures.append(
                self.folder / os.fsdecode(unquote_to_bytes(dict(attributes)["src"]))
            )

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.parametrize(("train", "test"), [("train/good", "test"), (".", ".")])
def test_fit_and_score_give_the_librarys_scores_and_true_aurocs(
    cli, tmp_path, backbone, model, disc, train, test
):
    options = "--backbone", backbone, "--image-size", SIZE, "--json"
    fitted = cli("inspect", "fit", disc / train, "-o", tmp_path / "model", *options)
    scored = cli(
        "inspect", "score", tmp_path / "model", disc / test, "-o", tmp_path / "o", "--json"
    )
    expected, rows, result = covgeo.load(model), rows_of(tmp_path / "o"), json.loads(scored.stdout)
    assert json.loads(fitted.stdout)["threshold"] == pytest.approx(expected.threshold, rel=1e-9)

    maps = expected.anomaly_maps(disc / test / row["path"] for row in rows)
    scores, flawed = maps.max(axis=(1, 2)), np.array(["spot" in row["path"] for row in rows])
    assert len(rows) == 10
    np.testing.assert_allclose([float(row["score"]) for row in rows], np.sort(scores)[::-1])
    assert [row["defective"] for row in rows] == list(map(str, scores > expected.threshold))
    assert result["image_auroc"] == roc_auc_score(flawed, scores)
    pixels = roc_auc_score((flawed[:, None, None] & (MASK > 0)).ravel(), maps.ravel())
    assert result["pixel_auroc"] == pytest.approx(pixels, abs=1e-5)


def test_without_a_mask_only_the_image_auroc_is_given(cli, tmp_path, model, disc):
    (disc / "ground_truth/spot/001_mask.png").unlink()
    done = cli("inspect", "score", model, disc / "test", "-o", tmp_path / "out")
    assert "001_mask.png" in done.stderr
    assert "Image AUROC" in done.stdout
    assert "Pixel AUROC" not in done.stdout


def test_two_fits_merge_into_the_fit_of_all_images(cli, tmp_path, backbone, model):
    for name, images in ("a", parts(20)[:12]), ("b", parts(20)[12:]):
        options = "-o", tmp_path / f"{name}.model", "--backbone", backbone, "--image-size", SIZE
        assert "too few" in cli("inspect", "fit", write(tmp_path / name, images), *options).stderr
    done = cli("merge", tmp_path / "a.model", tmp_path / "b.model", "-o", tmp_path / "both")
    assert done.exit_code == 0, done.stderr
    assert covgeo.load(tmp_path / "both").threshold == pytest.approx(covgeo.load(model).threshold)


def test_file_names_stay_text_and_every_picture_is_found(cli, tmp_path, model):
    names = ["<script>alert(1)&amp;.png", '"a", b#%20?$x.PNG', "部品 עברית.bmp", "a.png", "a.tif"]
    names.append("部" * 83 + ".png")  # leaves no room for a second suffix
    for name in [*names, "=1+1.png"]:
        write(tmp_path / "in", parts(1, len(name)), name)
    assert cli("inspect", "score", model, tmp_path / "in", "-o", tmp_path / "out").exit_code == 0
    page, listed = Page(tmp_path / "out"), [row["path"] for row in rows_of(tmp_path / "out")]
    assert sorted(listed) == sorted([*names, "'=1+1.png"])
    assert [text for text in page.texts if text in names] == [n for n in listed if n in names]
    assert "script" not in page.tags
    assert len({picture for picture in page.pictures if picture.is_file()}) == 7


def test_heat_maps_share_a_scale_and_keep_each_images_shape(cli, tmp_path, model):
    good, flawed = parts(1, seed=0)[0], parts(1, seed=2, flawed=True)[0]
    write(tmp_path / "one", [good])
    write(tmp_path / "two", [good, flawed.repeat(16, axis=1)])
    for name in "one", "two":
        cli("inspect", "score", model, tmp_path / name, "-o", tmp_path / f"{name}-out")
    (alone,), (worst, beside) = (
        [np.asarray(Image.open(picture)) for picture in Page(tmp_path / folder).pictures]
        for folder in ("one-out", "two-out")
    )
    np.testing.assert_array_equal(alone, beside)
    assert worst.shape == (32, 512, 3)
    assert (worst == (255, 0, 0)).all(axis=-1).any()
    assert not (alone == (255, 0, 0)).all(axis=-1).any()


def test_a_corrupt_image_is_named_and_results_inside_the_folder_are_not_scored(
    cli, tmp_path, model
):
    (write(tmp_path, parts(2)) / "broken.jpg").write_text("not an image")
    for _ in range(2):
        done = cli("inspect", "score", model, tmp_path, "-o", tmp_path / "out")
        assert done.exit_code == 0
        assert "broken.jpg" in done.stderr
        assert "AUROC" not in done.stdout
        assert len(rows_of(tmp_path / "out")) == 2
        assert any("broken.jpg" in text for text in Page(tmp_path / "out").texts)


def test_scoring_takes_another_rate_and_a_moved_backbone(cli, tmp_path, backbone, model, disc):
    arguments = "inspect", "score", model, disc, "-o", tmp_path / "out", "--json", "--backbone"
    moved = shutil.copytree(backbone, tmp_path / "moved")
    result = json.loads(cli(*arguments, moved, "--false-alarm-rate", 0.5).stdout)
    assert result["threshold"] == covgeo.load(model).good_scores[10]
    assert "does not repeat" in cli(*arguments, save_backbone(moved, seed=1)).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit empty -o new", "holds no images"),
        ("fit nowhere -o new", "not a folder"),
        ("fit one -o new --backbone {backbone}", "at least 3 different good images"),
        ("fit one -o nowhere/new", "folder does not exist"),
        ("score moments one -o new", "holds a Moments"),
        ("score {model} one -o moments", "is a file"),
        ("score {model} broken -o new", "None of the images"),
    ],
)
def test_bad_input_gets_a_message_and_writes_nothing(
    cli, tmp_path, monkeypatch, backbone, model, arguments, message
):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "empty", [])
    write(tmp_path / "one", parts(1))
    (write(tmp_path / "broken", []) / "a.png").touch()
    covgeo.save(Moments().update(np.eye(2)), "moments")
    words = [word.format(backbone=backbone, model=model) for word in arguments.split()]
    done = cli("inspect", *words)
    assert (done.exit_code, done.stdout) == (1, "")
    assert message in done.stderr
    assert sorted(os.listdir()) == ["broken", "empty", "moments", "one"]


def test_the_default_pretrained_backbone_finds_and_locates_flaws(cli, tmp_path, disc):
    for absent in "003.png", "004.png":
        (disc / "test/spot" / absent).unlink()
    fitted = cli("inspect", "fit", disc, "-o", tmp_path / "model")
    if "could not be downloaded" in fitted.stderr:
        pytest.skip("facebook/dinov2-small is not cached and the hub cannot be reached")
    scored = cli("inspect", "score", tmp_path / "model", disc, "-o", tmp_path / "out", "--json")
    result = json.loads(scored.stdout)
    assert result["image_auroc"] == 1
    assert result["pixel_auroc"] > 0.98
    assert result["defective"] in (3, 4)
