"""What all commands share: pipes, outputs and the terminal."""

import io
import json
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import covgeo
from covgeo._files.streams import is_pipe, is_piped
from covgeo._files.tables import Table
from covgeo.cli import _application, main

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@pytest.fixture
def table(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(rng.normal(size=(40, 3)), columns=list("abc"))
    frame.assign(label=np.where(frame.a > 0, "up", "down")).to_csv("t.csv", index=False)
    return Path("t.csv")


def piped(content, *arguments):
    return CliRunner().invoke(_application(), arguments, input=content, catch_exceptions=False)


@pytest.mark.parametrize("names", [[], ["-"]])
def test_outliers_scores_what_is_piped_in(table, cli, names):
    result = piped(table.read_bytes(), "outliers", *names, "--json")
    assert json.loads(result.stdout) == json.loads(cli("outliers", table, "--json").stdout)


@pytest.mark.parametrize("command", [["outliers", "-"], ["adapt", "t.csv", "--target", "-"]])
def test_a_dash_gives_standard_output_the_file_and_nothing_else(table, command):
    result = piped(table.read_bytes(), *command, "-o", "-")
    assert os.listdir() == ["t.csv"]
    to_file = piped(table.read_bytes(), *command, "-o", "out.csv")
    assert result.stdout_bytes == Path("out.csv").read_bytes()
    assert len(pd.read_csv(io.BytesIO(result.stdout_bytes))) == 40
    assert to_file.stdout in result.stderr


def test_a_model_can_go_through_a_pipe(table, cli):
    model = cli("outliers", table, "--save", "-").stdout_bytes
    assert (
        json.loads(piped(model, "outliers", "t.csv", "--model", "-", "--json").stdout)["rows"] == 40
    )


def test_another_name_of_an_input_is_not_overwritten(table, cli):
    os.link(table, "other.csv")  # to the program, as T.csv is on a disk that ignores case
    assert "named twice (also as t.csv)" in cli("outliers", table, "-o", "other.csv").stderr
    assert "would count twice" in cli("outliers", table, "other.csv").stderr


@posix
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_an_overwritten_file_keeps_its_mode(table, cli, mode):
    outputs = {"-o": Path("s.csv"), "--save": Path("model"), "--plot": Path("p.svg")}
    for path in outputs.values():
        path.touch()
        path.chmod(mode)
    assert (
        cli("outliers", table, *(word for pair in outputs.items() for word in pair)).exit_code == 0
    )
    assert {stat.S_IMODE(path.stat().st_mode) for path in outputs.values()} == {mode}


def test_an_unwritable_output_is_named_before_the_work(table, cli, monkeypatch):
    def denied(path, mode):
        raise PermissionError(13, "Permission denied", str(path))

    monkeypatch.setattr(Path, "touch", denied)  # permissions would not stop root
    assert (
        cli("outliers", table, "-o", "s.csv").stderr
        == "Error: Cannot write s.csv: Permission denied.\n"
    )


@pytest.mark.parametrize(
    "command", ["outliers t.csv", "adapt t.csv --target t.csv", "outliers t.csv --exclude x"]
)
def test_control_characters_do_not_reach_the_terminal(table, cli, command):
    frame, text = pd.read_csv(table), "x\x1b]0;title\x07\x9b2J\u202e"
    frame.assign(label=frame.label + text).rename(columns={"a": text}).to_csv(table, index=False)
    result = cli(*command.split())
    assert r"\x1b]0;title\x07\x9b2J\u202e" in result.output
    assert not set("\x1b\x07\x9b\u202e") & set(result.output)


def test_a_file_sent_to_a_terminal_is_escaped_too(table, capsys, monkeypatch):
    pd.read_csv(table).assign(label="\x1b[2J").to_csv(table, index=False)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setattr(sys, "argv", ["covgeo", "outliers", "t.csv", "-o", "-"])
    with pytest.raises(SystemExit):
        main()
    assert capsys.readouterr().out.count(r"\x1b[2J") == 40


def test_a_silent_pipe_is_input_and_an_empty_one_is_an_error(monkeypatch):
    reader, writer = os.pipe()
    with open(reader) as incoming:
        monkeypatch.setattr("sys.stdin", incoming)
        monkeypatch.setattr(incoming.buffer, "seekable", lambda: True)  # as on Windows
        assert is_piped() and is_pipe(incoming.buffer)
        os.close(writer)
        with pytest.raises(ValueError, match="Cannot read -: it is empty"):
            Table("-")
    with open(os.devnull) as nothing:
        monkeypatch.setattr("sys.stdin", nothing)
        assert not is_piped()


def test_the_version_is_printed(cli):
    assert cli("--version").stdout == f"covgeo {covgeo.__version__}\n"


@posix
@pytest.mark.slow
def test_sigterm_leaves_no_copy_of_standard_input_and_no_output(tmp_path):
    command = [sys.executable, "-m", "covgeo", "outliers", "-o", "scores.csv"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, cwd=tmp_path, env=environment) as process:
        process.stdin.write(b"1.5,2.5\n" * 2**18)  # more than a pipe holds, so the copy has begun
        process.stdin.flush()
        assert list(tmp_path.rglob("input.csv"))
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130
    assert not list(tmp_path.iterdir())
