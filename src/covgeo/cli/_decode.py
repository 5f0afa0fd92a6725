"""`covgeo decode`: fit a brain-computer interface's decoder, and use it on files or live."""

import json
import math
import time
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from covgeo._errors import listing, spelling
from covgeo._files.streams import STANDARD
from covgeo.cli._outputs import check_outputs
from covgeo.cli._shell import JsonFlag, guarded, print_json, say
from covgeo.cli._table_options import check_csv_name
from covgeo.cli._trials import (
    ArrayOption,
    AxesOption,
    ChannelOption,
    LabelsOption,
    RateOption,
    StreamOption,
)

command = typer.Typer(help="Decode EEG: fit, then predict or stream.", no_args_is_help=True)

_FLAGS = {
    name: f"--{name}"
    for name in ("event", "channel", "rate", "stream", "band", "window", "step", "recenter")
} | {"sfreq": "--rate", "stimuli": "--stimulus EVENT=HZ"}

ModelArgument = Annotated[Path, Argument(metavar="MODEL", help="From covgeo decode fit.")]


class Paradigm(StrEnum):
    imagery = "imagery"
    p300 = "p300"
    ssvep = "ssvep"


def _events(default: str) -> Any:
    return Option(metavar="NAME", help=f"An event that starts a trial. Repeat it. {default}")


def _names(channels: list[str] | None) -> list[str] | None:
    return [name.strip() for each in channels for name in each.split(",")] if channels else None


def _stimuli(texts: list[str] | None) -> dict[str, float] | list[float] | None:
    pairs = [text.rpartition("=")[::2] for text in texts or []]
    with suppress(ValueError):
        if not any(name for name, _ in pairs):
            return [float(hertz) for _, hertz in pairs] or None
        if len({name for name, _ in pairs} - {""}) == len(pairs):
            return {name: float(hertz) for name, hertz in pairs}
    raise typer.BadParameter("Give each event once, as in left=13.", param_hint="--stimulus")


@command.command()
@guarded
def fit(
    recordings: Annotated[
        list[Path], Argument(metavar="RECORDINGS", help="Continuous or epoched, in time order.")
    ],
    paradigm: Annotated[Paradigm, Option(case_sensitive=False, help="What the person does.")],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The file to write.")],
    event: Annotated[list[str] | None, _events("Each is a class. Default: all.")] = None,
    band: Annotated[
        tuple[float, float] | None,
        Option(metavar="LOW HIGH", help="Band-pass, in Hz. Default: the paradigm's."),
    ] = None,
    window: Annotated[
        tuple[float, float] | None,
        Option(metavar="START END", help="Seconds after each event. Default: the paradigm's."),
    ] = None,
    stimulus: Annotated[
        list[str] | None,
        Option(metavar="EVENT=HZ", help="For SSVEP: a class's frequency. Any other class is rest."),
    ] = None,
    recenter: Annotated[
        bool, Option("--recenter", help="For imagery: follow each session with a running mean.")
    ] = False,
    channel: ChannelOption = None,
    array: ArrayOption = None,
    labels: LabelsOption = None,
    axes: AxesOption = None,
    rate: RateOption = None,
    stream: StreamOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Fit a decoder, score it on held-out trials, and save it."""
    from covgeo._files.models import save
    from covgeo._workflows.decoding.recorded import fit_decoder
    from covgeo.estimators import Decoder

    check_outputs(recordings, output)
    decoder = Decoder(
        paradigm.value,
        band=band,
        window=window,
        stimuli=_stimuli(stimulus),
        events=event or None,
        channels=_names(channel),
        recenter=recenter,
    )
    reading = {"names": (array, labels, axes), "rate": rate, "stream": stream}
    with spelling(**_FLAGS):
        summary = fit_decoder(decoder, recordings, **reading)
    save(decoder, output)
    (print_json if as_json else _print_fit)(summary | {"model": output})


def _print_fit(summary: dict[str, Any]) -> None:
    scores, channels, stimuli = summary["held_out"], summary["channels"], summary["stimuli"] or {}
    classes = [
        f"{name} ({count:,} trials{f', {stimuli[name]:g} Hz' if name in stimuli else ''})"
        for name, count in summary["classes"].items()
    ]
    band = "{:g} to {:g} Hz".format(*summary["band"]) if summary["band"] else "as recorded"
    print(f"Classes:  {listing(classes, 50)}")
    print(f"Channels: {len(channels)} at {summary['rate']:g} Hz: {listing(channels, 400)}")
    print(f"Band:     {band}")
    print("Window:   {:g} to {:g} s after the event".format(*summary["window"]))
    auc = "" if scores["auc"] is None else f" The AUC is {scores['auc']:.3f}."
    print(f"Held out: {_score(scores, scores['trials'])}{auc}")
    if not summary["above_chance"]:
        print("That is not clearly above chance, so do not rely on this decoder.")
    print(f"Saved {summary['model']}.")


def _score(scores: dict[str, Any], trials: int) -> str:
    return (
        f"{scores['correct']:,} of {trials:,} correct. Balanced accuracy is "
        f"{scores['balanced_accuracy']:.1%}, where chance is {scores['chance']:.1%}."
    )


def _outcome(summary: dict[str, Any]) -> str:
    counts = listing([f"{name} ({count:,})" for name, count in summary["predicted"].items()], 50)
    lines = [f"{summary['trials']:,} decisions: {counts}."]
    lines += [f"{count:,} unjudged: {why}." for why, count in summary["unjudged"].items()]
    if summary["labelled"]:
        lines.append(_score(summary, summary["labelled"]))
    return "\n".join(lines)


@command.command()
@guarded
def predict(
    model: ModelArgument,
    recording: Annotated[Path, Argument(metavar="RECORDING", help="Continuous or epoched.")],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="CSV", help="A row for each trial, or -.")
    ] = None,
    event: Annotated[list[str] | None, _events("Default: those of the fit.")] = None,
    step: Annotated[
        float | None, Option(metavar="SECONDS", help="Ignore the events, and decide this often.")
    ] = None,
    array: ArrayOption = None,
    labels: LabelsOption = None,
    axes: AxesOption = None,
    rate: RateOption = None,
    stream: StreamOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Decide on each trial of a recording, and score those whose class is known."""
    from covgeo._files.results import write_csv
    from covgeo._workflows.decoding.recorded import Tally, cells, decide_on, header, load_decoder

    if event and step is not None:
        raise typer.BadParameter("Give --event or --step, not both.")
    check_csv_name(output)
    check_outputs([model, recording], output)
    tally = Tally(decoder := load_decoder(model))
    reading = {"names": (array, labels, axes), "rate": rate, "stream": stream}
    with spelling(**_FLAGS):
        decisions = decide_on(decoder, recording, event or None, step, **reading)
    for decision in decisions:
        tally.add(decision)
    if output:
        write_csv(output, header(decoder), map(cells, decisions))
    if as_json:
        print_json(tally.summary())
    else:
        print(_outcome(tally.summary()))
        if output and output != STANDARD:
            print(f"Wrote {output}.")


@command.command()
@guarded
def stream(
    model: ModelArgument,
    lsl: Annotated[str, Option(metavar="NAME", help="The LSL stream of the signal.")],
    markers: Annotated[
        str | None, Option(metavar="NAME", help="An LSL stream of events. Decide once for each.")
    ] = None,
    event: Annotated[list[str] | None, _events("Default: every marker.")] = None,
    step: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Decide this often. Default: 0.25, without --markers."),
    ] = None,
    outlet: Annotated[
        str | None, Option(metavar="NAME", help="Also send the decisions as this LSL stream.")
    ] = None,
    channel: Annotated[
        list[str] | None,
        Option(metavar="A,B,...", help="The names of all the stream's channels, if it lacks them."),
    ] = None,
    duration: Annotated[
        float | None, Option(min=0, metavar="SECONDS", help="Stop after this. Default: at Ctrl-C.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print a JSON object for each.")] = False,
) -> None:
    """Decode a live signal, and print each decision as a line of CSV."""
    from covgeo._files.lsl import Inlet
    from covgeo._workflows.decoding.live import DecisionOutlet, live_decisions
    from covgeo._workflows.decoding.recorded import Tally, cells, csv_line, header, load_decoder

    tally, names = Tally(decoder := load_decoder(model)), header(decoder)
    if not markers and (event or decoder.paradigm == "p300"):
        raise ValueError("Trials need the stream that announces them. Give --markers NAME.")
    step = 0.25 if step is None and not markers else step
    end, doubt = time.monotonic() + (math.inf if duration is None else duration), ""
    # Ctrl-C is how a live run ends.
    with suppress(KeyboardInterrupt), spelling(**_FLAGS):
        decoder.stream(step)  # which refuses bad settings before any wait
        sender = None if outlet is None else DecisionOutlet(outlet, decoder)
        if not as_json:
            print(csv_line(names), flush=True)
        for decision in live_decisions(
            *(decoder, Inlet(lsl), Inlet(markers) if markers else None),
            events=event,
            channels=_names(channel),
            step=step,
            ended=lambda: time.monotonic() > end,
        ):
            if sender:
                sender.push(decision)
            tally.add(decision)
            row = dict(zip(names, cells(decision), strict=True))
            line = (
                json.dumps(row | {"doubt": decision.doubt}) if as_json else csv_line(row.values())
            )
            print(line, flush=True)
            if decision.doubt not in ("", doubt):
                say(f"Unjudged: {decision.doubt}.")
            doubt = decision.doubt
    say(_outcome(tally.summary()))
