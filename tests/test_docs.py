"""The manual's snippets and links, and the examples."""

import re
import runpy
from pathlib import Path

import pytest
from matplotlib.image import imread

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("C*.md")), *sorted(ROOT.glob("docs/*.md"))]


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
@pytest.mark.slow
def test_the_snippets_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "snippet"}
    for snippet in snippets(page):
        exec(compile(snippet, page.name, "exec"), names)


def links(page):
    """The files and headings that a page links to."""
    found = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    return {((page.parent / (name or page.name)).resolve(), heading) for name, heading in found}


def headings(page):
    titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_its_heading(page):
    for target, heading in links(page):
        assert target.exists()
        assert not heading or heading in headings(target)


def test_the_readme_lists_every_page():
    site_only = {ROOT / f"docs/{name}.md" for name in ("index", "changelog", "contributing")}
    assert set(PAGES[1:]) - site_only <= {target for target, _ in links(PAGES[0])}


@pytest.fixture
def example(capsys, tmp_path, monkeypatch):
    """Run an example and give what it prints. It must draw the picture that the gallery shows."""
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        runpy.run_path(str(ROOT / f"examples/{name}.py"))["main"](*arguments)
        assert imread(f"{name}.png")[..., :3].std() > 0.05
        return capsys.readouterr().out

    return run


def percentages(text):
    return [float(number) for number in re.findall(r"([\d.]+)%", text)]


def test_the_ssvep_example_classifies_a_simulated_recording(example):
    assert min(percentages(example("ssvep_classifier"))) > 80


def test_the_ssvep_example_classifies_a_real_recording(example, data):
    output = example("ssvep_classifier", data / "spd/eeg_ssvep_exo_s12_epochs.npz")
    assert min(percentages(output)) > 80


def test_the_region_example_finds_its_region(example):
    output = example("region_matching")
    top, left, true_top, true_left = map(int, re.findall(r"\d+", output)[-4:])
    assert max(abs(top - true_top), abs(left - true_left)) <= 4


def test_the_network_example_learns_the_digits(example):
    pytest.importorskip("torch")
    assert min(percentages(example("spd_network", 4))) > 80


def test_the_adaptation_example_beats_the_nearest_source_row(example):
    before, after = percentages(example("adaptation"))
    assert before < 85 < 95 < after


def test_the_median_example_shows_the_median_resisting_artifacts(example):
    mean, median = percentages(example("median_artifacts"))[2:4]  # under AIRM, with artifacts
    assert median > mean + 10


@pytest.mark.parametrize(("name", "lines"), [("geodesics", 0), ("learned_metrics", 6)])
@pytest.mark.slow
def test_the_other_examples_draw_their_pictures(example, name, lines):
    assert len(example(name).splitlines()) == lines
