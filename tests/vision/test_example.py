import runpy
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_example_rejects_the_scratched_washers_only(tmp_path, capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/inspection.py"))
    example["main"](tmp_path / "picture.png")
    verdicts = [line.partition(",")[0] for line in capsys.readouterr().out.splitlines()[:4]]
    assert verdicts == ["passed", "passed", "rejected", "rejected"]
    assert (tmp_path / "picture.png").is_file()
