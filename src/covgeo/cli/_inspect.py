"""`covgeo inspect`: learn from a folder of good parts, then score others."""

import json
import re
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from covgeo._errors import spelling
from covgeo.cli._shell import JsonFlag, guarded, print_json, progress, say

command = typer.Typer(
    help="Find defects in images after seeing good parts only.", no_args_is_help=True
)

Device = Annotated[str, typer.Option(help="Where the backbone runs, such as cpu, cuda or mps.")]
OtherRate = Annotated[
    float | None, typer.Option(help="Set the threshold for another rate than the model's.")
]
Threshold = Annotated[float | None, typer.Option(help="Reject the parts that score above this.")]
MovedBackbone = Annotated[
    str | None, typer.Option(help="Where the model's backbone is now, if it has moved.")
]


class Method(StrEnum):
    mixture = "mixture"
    padim = "padim"


class Precision(StrEnum):
    float32 = "float32"
    bfloat16 = "bfloat16"


@command.command()
@guarded
def fit(
    folder: Annotated[Path, typer.Argument(metavar="GOOD_DIR", help="Images of good parts.")],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="MODEL", help="The model file to write.")
    ],
    method: Annotated[
        Method | None,
        typer.Option(
            help="mixture, the default, finds more, on parts in any position. padim is faster, and "
            "needs every part in the same place."
        ),
    ] = None,
    backbone: Annotated[
        str, typer.Option(help="A hub name or a folder, such as microsoft/resnet-18.")
    ] = "facebook/dinov2-small",
    false_alarm_rate: Annotated[
        float, typer.Option(help="The share of good parts that may be rejected.")
    ] = 0.05,
    pooled: Annotated[
        bool, typer.Option("--pooled", help="PaDiM with one Gaussian for all positions.")
    ] = False,
    group_repeats: Annotated[
        bool, typer.Option(help="Allow for several shots of one part when setting the threshold.")
    ] = True,
    image_size: Annotated[
        str | None,
        typer.Option(
            metavar="N|HxW",
            help="Larger sees smaller defects, slowly. 448 for mixture and 224 for padim.",
        ),
    ] = None,
    region: Annotated[
        str | None,
        typer.Option(
            metavar="LEFT,TOP,WIDTH,HEIGHT",
            help="Look only at this box of each image, in pixels, now and when scoring.",
        ),
    ] = None,
    ignore: Annotated[
        Path | None,
        typer.Option(metavar="MASK", help="A picture that is white where nothing is to be seen."),
    ] = None,
    tiles: Annotated[
        str,
        typer.Option(
            metavar="ROWSxCOLUMNS", help="Look at a large image in pieces, to keep small defects."
        ),
    ] = "1x1",
    rotations: Annotated[
        bool, typer.Option("--rotations", help="Learn parts that may lie at any angle.")
    ] = False,
    keep_far_out: Annotated[
        bool, typer.Option("--keep-far-out", help="Learn even from images unlike all the others.")
    ] = False,
    bits: Annotated[
        int | None, typer.Option(help="How many bits the camera uses of 16-bit pixels.")
    ] = None,
    precision: Annotated[
        Precision, typer.Option(help="bfloat16 is quicker on hardware that has it.")
    ] = Precision.float32,
    seed: Annotated[int, typer.Option(help="The seed of the projection and the cells.")] = 0,
    device: Device = "cpu",
    as_json: JsonFlag = False,
) -> None:
    """Learn what good parts look like. To add images later, fit them and use `covgeo merge`."""
    chosen: dict[str, Any] = {}
    if pooled:
        if method is Method.mixture:
            raise typer.BadParameter("It is for --method padim only.", param_hint="--pooled")
        method, chosen["pooled"] = Method.padim, True
    if rotations:
        if method is Method.padim:
            raise typer.BadParameter("It is for the mixture only.", param_hint="--rotations")
        chosen["rotations"] = True
    chosen["tiles"] = _numbers(tiles, (2,), "--tiles", "2x3 for 2 rows and 3 columns")
    if image_size is not None:
        sides = _numbers(image_size, (1, 2), "--image-size", "448, or 224x448 for height x width")
        chosen["image_size"] = sides[0], sides[-1]
    if region is not None:
        chosen["region"] = _numbers(region, (4,), "--region", "LEFT,TOP,WIDTH,HEIGHT in pixels")

    from covgeo._workflows.inspection import model_files
    from covgeo.cli._outputs import check_outputs
    from covgeo.vision import PaDiM, PatchMixture

    model = (PaDiM if method is Method.padim else PatchMixture)(
        backbone,
        false_alarm_rate=false_alarm_rate,
        group_repeats=group_repeats,
        random_state=seed,
        device=device,
        precision=precision.value,
        ignore=ignore,
        bits=bits,
        keep_far_out=keep_far_out,
        **chosen,
    )
    paths = model_files.training_images(folder)
    check_outputs([*paths, ignore], output)
    paths = [path for path in paths if not (ignore and path.resolve() == ignore.resolve())]
    with spelling(
        mixture="--method mixture",
        pooled="--pooled",
        group_repeats="--no-group-repeats",
        keep_far_out="--keep-far-out",
        bits="--bits 16",
    ):
        summary = model_files.fit(model, paths, output, progress)
    picture = {"picture": summary.pop("picture")} if "picture" in summary else {}
    _show(summary, {"model": output} | picture, as_json)


@command.command()
@guarded
def score(
    model_file: Annotated[
        Path, typer.Argument(metavar="MODEL", help="From `covgeo inspect fit` or `export`.")
    ],
    folder: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Image files, or folders with any sub-folders."),
    ],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="OUT", help="The folder for the results.")
    ],
    watch: Annotated[
        bool, typer.Option("--watch", help="Go on scoring a folder's new files, until Ctrl-C.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 3 if any part is rejected or unreadable.")
    ] = False,
    masks: Annotated[
        bool, typer.Option("--masks", help="Also write each image's defects as a mask.")
    ] = False,
    false_alarm_rate: OtherRate = None,
    threshold: Threshold = None,
    backbone: MovedBackbone = None,
    device: Device = "cpu",
    as_json: JsonFlag = False,
) -> None:
    """Score images, and write scores.csv, defects.csv, heat maps and report.html.

    If the folder has a sub-folder named good, as in MVTec AD, the others count as defective, and
    the escapes, false rejects and AUROC are printed. Masks are looked for in ../ground_truth.
    """
    if str(output) == "-":
        raise typer.BadParameter("The results are several files. Give a folder.", param_hint="-o")
    if watch and len(folder) > 1:
        raise typer.BadParameter("Give one folder to watch.", param_hint="--watch")
    _check_one(false_alarm_rate, threshold)
    if output.is_file():
        raise ValueError(f"{output} is a file. Give a folder for the results.")

    from covgeo._workflows.inspection import model_files, scoring
    from covgeo._workflows.inspection.output_folder import DEFECTS, REPORT, SCORES

    def started(earlier: int) -> None:
        kept = f", after {earlier:,} earlier verdicts" if earlier else ""
        say(f"Watching {folder[0]}{kept}. Press Ctrl-C to finish.")

    def tell(part: Any) -> None:
        print(_line(part, as_json), flush=True)

    model = model_files.opened(model_file, false_alarm_rate, threshold, backbone, device)
    if watch:
        with _until_signalled() as stopped:
            summary = scoring.watch(model, folder[0], output, masks, stopped, started, tell)
    else:
        summary = scoring.score(model, folder, output, masks, check, progress)
    written = {"scores": output / SCORES, "defects": output / DEFECTS, "report": output / REPORT}
    if watch and as_json:  # one line, as each part has
        print(json.dumps(summary | written, default=str))
    else:
        _show(summary, written, as_json)
    if check and (summary["defective"] or summary["unreadable"]):
        raise typer.Exit(3)


@command.command()
@guarded
def export(
    model_file: Annotated[Path, typer.Argument(metavar="MODEL", help="From `covgeo inspect fit`.")],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FILE.onnx", help="The file to write.")
    ],
    false_alarm_rate: OtherRate = None,
    threshold: Threshold = None,
    backbone: MovedBackbone = None,
    as_json: JsonFlag = False,
) -> None:
    """Write one ONNX file that goes from pixels to the score, the map and the verdict.

    `covgeo inspect score` takes it without torch, and onnxruntime runs it without covgeo.
    """
    _check_one(false_alarm_rate, threshold)
    if output.suffix.lower() != ".onnx":
        raise typer.BadParameter("The name must end in .onnx.", param_hint="-o")

    from covgeo._workflows.inspection import model_files
    from covgeo.cli._outputs import check_outputs

    check_outputs([model_file], output)
    model = model_files.opened(model_file, false_alarm_rate, threshold, backbone, "cpu")
    _show(model_files.export(model, output), {"model": output}, as_json)


def _check_one(rate: float | None, threshold: float | None) -> None:
    if rate is not None and threshold is not None:
        raise typer.BadParameter("Give it or --false-alarm-rate.", param_hint="--threshold")


def _numbers(text: str, counts: tuple[int, ...], flag: str, example: str) -> list[int]:
    words = re.split(r"\s*[,xX×]\s*|\s+", text.strip())
    if len(words) not in counts or not all(word.isdecimal() for word in words):
        raise typer.BadParameter(f"Write {example}, not {text!r}.", param_hint=flag)
    return list(map(int, words))


@contextmanager
def _until_signalled() -> Iterator[Callable[[], bool]]:
    """Ctrl-C, or a service manager's SIGTERM, lets the part in hand and the results be finished."""
    received: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _line(part: Any, as_json: bool) -> str:
    if as_json:
        verdict = {"score": part.score, "defective": part.rejected, "problem": part.problem}
        defects = [defect._asdict() for defect in part.defects]
        return json.dumps({"path": part.name, "page": part.page, **verdict, "defects": defects})
    name = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in part.name)
    name += f"\t{part.page}" if part.page else ""
    if part.problem:
        return f"unreadable\t\t{name}"
    return f"{'defective' if part.rejected else 'passed'}\t{part.score:.4g}\t{name}"


def _show(summary: dict[str, Any], written: dict[str, Path], as_json: bool) -> None:
    if as_json:
        print_json(summary | written)
        return
    from covgeo.vision._engine import facts

    for label, value in facts(summary).items():
        print(f"{label + ':':<18}{value}")
    say(f"Wrote {', '.join(map(str, written.values()))}.")
