"""A followed log, through rotations and restarts."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

from covgeo._files import logs
from covgeo._files.atomic import check_writable
from covgeo._files.journal import Journal
from covgeo._files.tables import Table
from covgeo._findings import listening

LOG, OUTPUT = Path("log.csv"), Path("s.csv")


def rows(start, stop, header="a,b\n"):
    order = -1 if header == "b,a\n" else 1
    return header + "".join(",".join([f"{i}.5", "7"][::order]) + "\n" for i in range(start, stop))


def add(text, path=LOG):
    with open(path, "a") as file:
        file.write(text)


def verdicts(count):
    """What `follow` writes: each row's number and value, and a sum that needs the state."""
    sums = np.cumsum(np.arange(count) + 0.5)
    return ["row,a,sum", *(f"{i + 1},{i}.5,{sums[i]:g}" for i in range(count))]


def written():
    return OUTPUT.read_text().splitlines()


@pytest.fixture
def follow(monkeypatch, tmp_path):
    """Follow the log. Each pause does the next of `events`, and the last ends as Ctrl-C does."""
    monkeypatch.chdir(tmp_path)

    def run(*events, model="m"):
        found, waiting = [], list(events)

        def pause(_):
            if not waiting:
                raise KeyboardInterrupt
            waiting.pop(0)()

        monkeypatch.setattr(logs.time, "sleep", pause)
        journal = Journal(OUTPUT, follow=True, model=model)
        with listening(found.append), journal, suppress(KeyboardInterrupt):
            state = journal.state or {"sum": np.zeros(1), "name": "x"}
            for block in Table(LOG, needs=["a", "b"], log=journal.log(LOG)).blocks(["a", "b"]):
                sums = state["sum"] + np.nancumsum(block.values[:, 0])
                state["sum"] = sums[-1:]
                columns = [block.rows, block.values[:, 0], sums]
                journal.write(["row", "a", "sum"], columns, block, state.copy)
        return [finding.kind for finding in found]

    return run


def rename():
    LOG.rename("log.csv.1")


def copy_and_truncate():
    shutil.copy(LOG, "log.csv.1")
    LOG.write_text("")


def test_a_restart_goes_on_where_it_stopped_even_in_the_middle_of_a_line(follow):
    add(rows(0, 3) + "3.")
    follow()
    assert written() == verdicts(3)
    follow()
    add("5,7\n")
    assert follow(lambda: add(rows(4, 6, ""))) == ["restart"]
    assert written() == verdicts(6)


@pytest.mark.parametrize("rotate", [rename, copy_and_truncate])
@pytest.mark.parametrize("header", ["a,b\n", "b,a\n", ""])
@pytest.mark.parametrize("is_running", [True, False])
def test_a_rotation_loses_and_repeats_no_row(follow, rotate, header, is_running):
    def rotation():
        add(rows(3, 5, ""))
        rotate()
        add(rows(5, 20, header))  # longer than the old file

    add(rows(0, 3))
    follow(*[rotation] * is_running)
    if not is_running:
        rotation()
    follow()
    add(rows(20, 22, header).removeprefix(header))
    follow()
    assert written() == verdicts(22)


def test_a_renamed_log_is_read_until_the_new_one_begins(follow):
    add(rows(0, 3))
    follow(rename, LOG.touch, lambda: add(rows(3, 5, ""), "log.csv.1"), lambda: add(rows(5, 7)))
    assert written() == verdicts(7)


def test_several_rotations_while_stopped_are_read_in_their_order(follow):
    add(rows(0, 3))
    follow()
    add(rows(3, 4, ""))
    LOG.rename("log.csv.2")
    add(rows(4, 6), "log.csv.1")
    add(rows(0, 99), "other.csv")
    for age, name in enumerate(["other.csv", "log.csv.1", "log.csv.2"]):
        os.utime(name, (1000 - age, 1000 - age))
    add(rows(6, 8))
    follow()
    assert written() == verdicts(8)


def test_a_log_that_was_removed_while_stopped_is_named(follow):
    add(rows(0, 3))
    follow()
    LOG.write_text(rows(3, 5))
    assert "lost" in follow()
    assert written() == verdicts(5)


def test_what_a_killed_run_wrote_after_its_checkpoint_is_not_repeated(follow):
    add(rows(0, 3))
    follow()
    add(rows(3, 5, ""))
    add("4,3.5,8\r\n5,4", OUTPUT)
    follow()
    assert written() == verdicts(5)


def test_a_torn_line_is_one_unjudged_row_and_stops_no_restart(follow):
    add(rows(0, 3) + '"3.\n')
    follow()
    add(rows(4, 5, ""))
    follow()
    assert written() == [*verdicts(3), "4,,4.5", "5,4.5,9"]


def test_a_long_log_goes_on_in_the_middle_of_a_scan(follow):
    lines = [f"10:0{i}:00,a,{i}.5\n10:0{i}:00,b,7\n" for i in range(6)]
    add("time,tag,value\n" + "".join(lines[:3]) + lines[3][:15])
    follow()
    assert written() == verdicts(3)
    add(lines[3][15:])
    rename()
    add("".join(lines[4:]))
    follow()
    assert written() == verdicts(6)


def test_another_model_goes_on_without_the_state(follow):
    add(rows(0, 3))
    follow()
    add(rows(3, 4, ""))
    follow(model="other")
    assert written() == [*verdicts(3), "4,3.5,3.5"]


def test_verdicts_without_a_checkpoint_are_kept_under_another_name(follow):
    add(rows(0, 3))
    add("row,a,sum\n1,9,9\n", OUTPUT)
    follow()
    assert (written(), Path("s.1.csv").read_text()) == (verdicts(3), "row,a,sum\n1,9,9\n")


def test_a_second_writer_is_refused_and_spoils_nothing(follow):
    def second():
        with pytest.raises(OSError, match=r"s\.csv: another run is writing it"):
            Journal(OUTPUT, follow=True).__enter__()
        with pytest.raises(OSError, match="another run is writing it"):
            check_writable(OUTPUT)
        add(rows(3, 4, ""))

    add(rows(0, 3))
    follow(second)
    assert written() == verdicts(4)


def test_a_run_without_a_row_leaves_no_output(follow):
    add("a,b\n")
    follow()
    assert os.listdir() == ["log.csv"]


def test_a_checkpoint_of_a_later_version_is_refused_and_nothing_is_lost(follow, monkeypatch):
    add(rows(0, 3))
    with monkeypatch.context() as later:
        later.setattr("covgeo._files.journal._VERSION", 2)
        follow()
    with pytest.raises(OSError, match="checkpoint is from a newer covgeo"):
        follow()
    assert written() == verdicts(3)


def test_a_live_table_waits_through_a_preamble_of_numbers(follow):
    add("Channel,Low,High\n")
    channels = [lambda: add("CH1,0,100\n")] * 8
    follow(*channels, lambda: add(rows(0, 3)))
    assert written() == verdicts(3)


def test_a_log_whose_first_name_is_parquets_signature_is_followed(follow):
    add("PAR1,a,b\n9,0.5,7\n")
    follow()
    assert written() == verdicts(1)
