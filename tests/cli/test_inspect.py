import csv
import json
import os
import re
import shutil
import signal
import threading
from html.parser import HTMLParser
from urllib.parse import unquote_to_bytes

import numpy as np
import pytest
from inspection_parts import SIZE, SPOT, loose_parts, parts, save_backbone, write
from PIL import Image
from sklearn.metrics import roc_auc_score

import covgeo
from covgeo._workflows.inspection import scoring
from covgeo.covariance import Moments
from covgeo.vision import PaDiM, PatchMixture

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


def rows_of(folder, name="scores.csv"):
    with open(folder / name, encoding="utf-8-sig", newline="") as file:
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
@pytest.mark.slow
def test_fit_and_score_give_the_librarys_scores_and_true_aurocs(
    cli, tmp_path, backbone, model, disc, train, test
):
    options = "--backbone", backbone, "--image-size", SIZE, "--method", "padim", "--json"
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
        done = cli("inspect", "fit", write(tmp_path / name, images), *options, "--method", "padim")
        assert "too few" in done.stderr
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
        broken, *others = rows_of(tmp_path / "out")
        assert (broken["path"], broken["score"], broken["defective"]) == ("broken.jpg", "", "True")
        assert "not an image" in broken["problem"]
        assert [row["problem"] for row in others] == ["", ""]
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
        ("score {model} one absent.png -o new", "no file or folder absent.png"),
        ("score {model} one/000.png -o new --watch", "not a folder"),
        ("fit one -o new --region 0,0,0,9", "left, top, width and height"),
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


@pytest.mark.parametrize(
    "arguments",
    [
        "fit in -o new --method mixture --pooled",
        "fit in -o new --image-size 1x2x3",
        "fit in -o new --region 1,2,3",
        "fit in -o new --method padim --rotations",
        "fit in -o new --tiles 4",
        "export model -o new.txt",
        "score model one -o new --threshold 1 --false-alarm-rate 0.1",
        "score model one -o -",
        "score model one two -o new --watch",
    ],
)
def test_bad_usage_exits_with_2(cli, arguments):
    assert cli("inspect", *arguments.split()).exit_code == 2


@pytest.mark.slow
def test_padim_sends_loose_parts_to_the_default_mixture_which_merges(cli, tmp_path, backbone):
    images, options = loose_parts(20), ("--backbone", backbone, "--image-size", "64x48")
    halves = [write(tmp_path / "in/a", images[:12]), write(tmp_path / "in/b", images[12:])]
    done = cli(
        "inspect", "fit", tmp_path / "in", "-o", tmp_path / "model", *options, "--method", "padim"
    )
    assert done.exit_code == 1 and not (tmp_path / "model").exists()
    assert all(each in done.stderr for each in ("not aligned", "--method mixture", "--pooled"))
    for half in halves:
        done = cli("inspect", "fit", half, "-o", f"{half}.model", *options)
        assert "not aligned" not in done.stderr
    cli("merge", *(f"{half}.model" for half in halves), "-o", tmp_path / "model")
    cli("inspect", "score", tmp_path / "model", halves[0], "-o", tmp_path / "out")
    expected = np.sort(PatchMixture(backbone, image_size=(64, 48)).fit(images).score(images[:12]))
    assert [float(row["score"]) for row in rows_of(tmp_path / "out")] == list(expected[::-1])


def test_fit_shows_odd_images_and_gives_the_threshold_of_a_fit_without_them(
    cli, tmp_path, backbone
):
    odd = write(write(tmp_path / "in", parts(24)), parts(1, 1, flawed=True), "odd.png") / "odd.png"
    options = "-o", tmp_path / "model", "--json", "--method", "padim", "--backbone"
    arguments = "inspect", "fit", odd.parent, *options
    done = cli(*arguments, backbone, "--image-size", SIZE)
    odd.unlink()
    before = json.loads(done.stdout)
    assert (picture := tmp_path / "model.left-out.png").read_bytes().startswith(b"\x89PNG")
    after = json.loads(cli(*arguments, backbone, "--image-size", SIZE).stdout)
    assert [each["path"] for each in before["far_out"]] == [str(odd)]
    assert "odd.png" in done.stderr
    assert before["threshold"] == pytest.approx(after["threshold"])
    assert before["picture"] == str(picture)
    assert not picture.exists()


def test_escapes_and_false_rejects_come_first(cli, tmp_path, model, disc):
    write(disc / "test/good", parts(1, seed=7, flawed=True), "mislabelled.png")
    done = cli("inspect", "score", model, disc / "test", "-o", tmp_path / "out")
    wrong = [
        row["path"]
        for row in rows_of(tmp_path / "out")
        if row["path"].startswith("good") == (row["defective"] == "True")
    ]
    escapes = [path for path in wrong if path.startswith("spot")]
    rejects = [path for path in wrong if path.startswith("good")]
    assert escapes and rejects
    assert done.stdout.splitlines()[:2] == [
        f"Escapes:          {len(escapes)} of 5 defective",
        f"False rejects:    {len(rejects)} of 6 good",
    ]
    pictures = Page(tmp_path / "out").pictures[: len(wrong)]
    assert pictures == [tmp_path / f"out/heatmaps/{path}.png" for path in escapes + rejects]
    assert "labelled defective" in (tmp_path / "out/report.html").read_text("utf-8")


@pytest.mark.slow
def test_a_threshold_from_the_report_costs_what_the_report_says(cli, tmp_path, model, disc):
    arguments = "inspect", "score", model, disc, "-o", tmp_path / "out", "--json"
    cli(*arguments)
    page = (tmp_path / "out/report.html").read_text("utf-8")
    offered = re.findall(r"<td>([\d.]+)</td>\s*<td>(\d+)</td><td>(\d+)</td>", page)
    for threshold, escapes, false_rejects in offered[0], offered[-1]:
        result = json.loads(cli(*arguments, "--threshold", threshold).stdout)
        assert (result["escapes"], result["false_rejects"]) == (int(escapes), int(false_rejects))


def test_each_page_gets_a_verdict_and_a_picture(cli, tmp_path, model):
    good, flawed = map(Image.fromarray, [parts(1)[0], parts(1, 2, flawed=True)[0]])
    good.save(file := tmp_path / "two.tif", save_all=True, append_images=[flawed])
    assert cli("inspect", "score", model, file, "-o", tmp_path / "o", "--check").exit_code == 3
    verdicts = [(row["page"], row["defective"]) for row in rows_of(tmp_path / "o")]
    assert verdicts == [("2", "True"), ("1", "False")]
    assert len({picture.read_bytes() for picture in Page(tmp_path / "o").pictures}) == 2
    assert covgeo.load(model).score(file) == covgeo.load(model).score(flawed)


@pytest.mark.parametrize(
    ("names", "code"),
    [(["good"], 0), (["flawed"], 3), (["broken"], 3), (["good", "broken"], 3), (["good"] * 2, 0)],
)
@pytest.mark.slow
def test_check_exits_with_3_unless_every_file_passes(cli, tmp_path, model, names, code):
    write(write(tmp_path, parts(1), "good.png"), parts(1, 2, flawed=True), "flawed.png")
    (tmp_path / "broken.png").touch()
    files = [tmp_path / f"{name}.png" for name in names]
    assert cli("inspect", "score", model, *files, "-o", tmp_path / "o", "--check").exit_code == code
    assert {row["path"] for row in rows_of(tmp_path / "o")} == {file.name for file in files}


def test_boxes_and_masks_are_in_the_images_own_pixels(cli, tmp_path, model):
    images = np.concatenate([parts(1), parts(1, 2, flawed=True)]).repeat(3, 1).repeat(5, 2)
    cli("inspect", "score", model, write(tmp_path / "in", images), "-o", tmp_path / "o", "--masks")
    clean, mask = (np.asarray(Image.open(tmp_path / f"o/defect_masks/00{n}.png.png")) for n in "01")
    rows, (ys, xs) = rows_of(tmp_path / "o", "defects.csv"), mask.nonzero()
    assert clean.shape == mask.shape == (192, 320)
    assert not clean.any()
    assert mask[24:60, 200:260].all()  # the spot
    assert {row["path"] for row in rows} == {"001.png"}
    assert sum(int(row["area"]) for row in rows) == len(xs)
    assert min(int(row["left"]) for row in rows) == xs.min()
    assert max(int(row["top"]) + int(row["height"]) for row in rows) == ys.max() + 1


def test_a_region_is_kept_and_an_image_without_it_is_not_judged(cli, tmp_path, backbone, disc):
    options = "--backbone", backbone, "--image-size", 32, "--region", "0,32,64,32"
    cli("inspect", "fit", disc, "-o", tmp_path / "model", *options)
    write(tmp_path / "in", [parts(1)[0], parts(1, flawed=True)[0], parts(1)[0, :40]])
    cli("inspect", "score", tmp_path / "model", tmp_path / "in", "-o", tmp_path / "out")
    small, first, second = rows_of(tmp_path / "out")
    assert "64 pixels wide and 40 high" in small["problem"]
    assert first["score"] == second["score"]


@pytest.mark.parametrize("earlier", ["finished", "killed"])
@pytest.mark.slow
def test_a_second_run_removes_the_first_runs_pictures_and_nothing_else(
    cli, tmp_path, model, earlier
):
    out = tmp_path / "out"
    write(write(tmp_path / "one", parts(1), "a.png") / "deep/er", parts(1), "b #1.png")
    cli("inspect", "score", model, tmp_path / "one", "-o", out, "--masks")
    shutil.copy(out / "heatmaps/a.png.png", out / "heatmaps/kept.png.png")
    write(out / "heatmaps", parts(1), "mine.png")
    (out / "heatmaps/deep/notes.txt").touch()
    if earlier == "killed":
        (out / "report.html").unlink()
    cli("inspect", "score", model, write(tmp_path / "two", parts(1), "c.png"), "-o", out)
    left = {path.relative_to(out).as_posix() for path in out.rglob("*")}
    pictures = ["deep", "deep/notes.txt", "c.png.png", "kept.png.png", "mine.png"]
    tables = {"scores.csv", "defects.csv", "report.html", "heatmaps"}
    assert left == tables | {f"heatmaps/{name}" for name in pictures}


@pytest.mark.slow
def test_watch_scores_each_file_once_it_is_whole(cli, tmp_path, monkeypatch, model):
    monkeypatch.setattr("covgeo.vision._watching._SETTLED", 0)
    monkeypatch.setattr("covgeo.vision._watching._PATIENCE", np.inf)
    line = write(tmp_path / "line", parts(1), "latest.png")
    flawed = (write(tmp_path, parts(1, 2, flawed=True)) / "000.png").read_bytes()
    out, ended = line / "out", threading.Event()

    def until(rows):
        for _ in range(3000):  # a minute, so that a fault fails the test and does not hang it
            if ended.wait(0.02) or ((out / "scores.csv").exists() and len(rows_of(out)) >= rows):
                return

    def camera():
        until(1)
        for name in "slow.png", "never.png":
            (line / name).write_bytes(flawed[:500])
        write(line / "later", parts(1), "quick.png")
        until(2)
        for name in "slow.png", "latest.png":
            (line / name).write_bytes(flawed)
        until(4)
        if not ended.is_set():
            signal.raise_signal(signal.SIGINT)

    threading.Thread(target=camera).start()
    try:
        done = cli("inspect", "score", model, line, "-o", out, "--watch", "--check", "--json")
    finally:
        ended.set()
    *told, summary = map(json.loads, done.stdout.splitlines())
    assert done.exit_code == 3
    assert sorted((each["path"], each["defective"], bool(each["problem"])) for each in told) == [
        ("later/quick.png", False, False),
        ("latest.png", False, False),
        ("latest.png", True, False),
        ("never.png", True, True),
        ("slow.png", True, False),
    ]
    assert (summary["images"], summary["unreadable"], len(rows_of(out))) == (4, 1, 5)
    assert len({picture.read_bytes() for picture in Page(out).pictures}) == 4


@pytest.mark.slow
def test_a_watch_appends_and_a_restart_goes_on_even_after_a_kill(tmp_path, monkeypatch, model):
    monkeypatch.setattr("covgeo.vision._watching._SETTLED", 0)
    line, out, loaded = write(tmp_path / "line", parts(3)), tmp_path / "out", covgeo.load(model)

    def watch(count):
        told, tables = [], set()

        def tell(part):
            told.append(part.name)
            tables.add((out / "scores.csv").stat().st_ino)
            with pytest.raises(OSError, match="another run"):
                scoring.watch(loaded, line, out, False, bool, id, id)

        scoring.watch(loaded, line, out, False, lambda: len(told) >= count, id, tell)
        assert len(tables) == 1
        return told

    assert watch(2) == ["000.png", "001.png", "002.png"]  # the last one's turn never came
    first = rows_of(out)
    (line / "000.png").unlink()
    write(line, parts(1, 2, flawed=True), "new.png")
    with open(out / ".watch.jsonl", "ab") as ledger, open(out / "scores.csv", "ab") as table:
        ledger.write(b'{"stamp": [1')
        table.write(b"new.p")
    told = []
    scoring.watch(loaded, line, out, False, lambda: len(told) == 2, id, told.append)
    rows = rows_of(out)
    assert [part.name for part in told] == ["002.png", "new.png"]
    assert rows[:2] == first[:2]
    assert [(row["path"], row["problem"]) for row in rows[2:]] == [("002.png", ""), ("new.png", "")]
    assert {row["path"] for row in rows_of(out, "defects.csv")} == {"new.png"}
    assert [picture.is_file() for picture in Page(out).pictures] == [True] * 4
    with pytest.raises(ValueError, match="holds the verdicts of a watch"):
        scoring.score(loaded, [line], out, False, False, lambda paths, _: paths)


@pytest.mark.slow
def test_the_default_pretrained_backbone_finds_and_locates_flaws(cli, tmp_path, disc):
    for absent in "003.png", "004.png":
        (disc / "test/spot" / absent).unlink()
    fitted = cli("inspect", "fit", disc, "-o", tmp_path / "model", "--image-size", 224)
    if "could not be downloaded" in fitted.stderr:
        pytest.skip("facebook/dinov2-small is not cached and the hub cannot be reached")
    scored = cli("inspect", "score", tmp_path / "model", disc, "-o", tmp_path / "out", "--json")
    result = json.loads(scored.stdout)
    assert result["image_auroc"] == 1
    assert result["pixel_auroc"] > 0.98
    assert result["defective"] in (3, 4)
