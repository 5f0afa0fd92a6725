"""The manual's snippets and links, and the examples."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
def test_the_snippets_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "snippet"}
    for snippet in snippets(page):
        exec(compile(snippet, page.name, "exec"), names)


def test_every_link_leads_to_a_file_and_the_readme_lists_every_page():
    links = {
        page: {
            page.parent / name
            for name in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
        }
        for page in PAGES
    }
    assert [link for found in links.values() for link in found if not link.exists()] == []
    assert set(PAGES[1:]) <= links[PAGES[0]]


@pytest.fixture
def example(capsys):
    def run(name, *arguments):
        runpy.run_path(str(ROOT / f"examples/{name}.py"))["main"](*arguments)
        return capsys.readouterr().out

    return run


def percentages(text):
    return [float(number) for number in re.findall(r"([\d.]+)%", text)]


def test_the_ssvep_example_classifies_a_simulated_recording(example):
    assert min(percentages(example("ssvep_classifier"))) > 80


def test_the_ssvep_example_classifies_a_real_recording(example, data):
    output = example("ssvep_classifier", data / "spd/eeg_ssvep_exo_s12_epochs.npz")
    assert min(percentages(output)) > 80


def test_the_region_example_finds_its_region(example, tmp_path):
    output = example("region_matching", tmp_path / "match.png")
    top, left, true_top, true_left = map(int, re.findall(r"\d+", output)[-4:])
    assert max(abs(top - true_top), abs(left - true_left)) <= 4


def test_the_network_example_learns_the_digits(example):
    pytest.importorskip("torch")
    assert min(percentages(example("spd_network", 4))) > 80


def test_the_geodesics_example_draws_its_picture(example, tmp_path):
    example("geodesics", tmp_path / "picture.svg")
    assert "bures_wasserstein" in (tmp_path / "picture.svg").read_text("utf-8")
