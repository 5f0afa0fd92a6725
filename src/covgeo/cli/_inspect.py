"""`covgeo inspect`: learn from a folder of good parts, then score others."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from covgeo.cli._shell import JsonFlag, guarded, print_json, progress, say

if TYPE_CHECKING:
    from covgeo.vision import PaDiM
    from covgeo.vision._report import Part
    from covgeo.vision._truth import Evaluation

command = typer.Typer(
    help="Find defects in images after seeing good parts only.", no_args_is_help=True
)

Device = Annotated[str, typer.Option(help="Where the backbone runs, such as cpu or cuda.")]


@command.command()
@guarded
def fit(
    folder: Annotated[Path, typer.Argument(metavar="GOOD_DIR", help="Images of good parts.")],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="MODEL", help="The model file to write.")
    ],
    backbone: Annotated[
        str, typer.Option(help="A hub name or a folder. microsoft/resnet-18 is the fast choice.")
    ] = "facebook/dinov2-small",
    false_alarm_rate: Annotated[
        float, typer.Option(help="The share of good parts that may be rejected.")
    ] = 0.05,
    pooled: Annotated[
        bool, typer.Option("--pooled", help="One Gaussian: for textures and unaligned parts.")
    ] = False,
    group_repeats: Annotated[
        bool, typer.Option(help="Allow for several shots of one part when setting the threshold.")
    ] = True,
    image_size: Annotated[int, typer.Option(help="Larger sees smaller defects, slowly.")] = 224,
    seed: Annotated[int, typer.Option(help="The seed of the channel projection.")] = 0,
    device: Device = "cpu",
    as_json: JsonFlag = False,
) -> None:
    """Learn what good parts look like. To add images later, fit them and use `covgeo merge`."""
    from covgeo._files.models import save
    from covgeo.cli._outputs import check_outputs
    from covgeo.vision import PaDiM
    from covgeo.vision._images import find_images
    from covgeo.vision._truth import split_of

    model = PaDiM(
        backbone,
        image_size=image_size,
        pooled=pooled,
        false_alarm_rate=false_alarm_rate,
        group_repeats=group_repeats,
        random_state=seed,
        device=device,
    )
    paths = find_images(split_of(folder, "train"))
    check_outputs(paths, output)
    threshold = model.partial_fit(progress(paths, f"Learning from {len(paths)} files")).threshold
    save(model, output)
    summary = {
        "images": model.count,
        "unreadable": len(paths) - model.count,
        "threshold": threshold,
        "false_alarm_rate": false_alarm_rate,
    }
    _show(summary, {"model": output}, as_json)


@command.command()
@guarded
def score(
    model_file: Annotated[Path, typer.Argument(metavar="MODEL", help="From `covgeo inspect fit`.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Images, in any sub-folders.")],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="OUT", help="The folder for the results.")
    ],
    false_alarm_rate: Annotated[
        float | None, typer.Option(help="Set the threshold for another rate than the model's.")
    ] = None,
    backbone: Annotated[
        str | None, typer.Option(help="Where the model's backbone is now, if it has moved.")
    ] = None,
    device: Device = "cpu",
    as_json: JsonFlag = False,
) -> None:
    """Score images, and write scores.csv, heat maps and report.html.

    If DIR has a sub-folder named good, as in MVTec AD, the others count as defective and AUROC is
    printed. Masks for pixel AUROC are looked for in ../ground_truth.
    """
    from covgeo._files.atomic import replacing
    from covgeo._files.models import load
    from covgeo._files.results import write_csv
    from covgeo.vision import PaDiM
    from covgeo.vision._images import REPORT, find_images
    from covgeo.vision._report import page
    from covgeo.vision._truth import Evaluation, split_of

    tested = split_of(folder, "test")
    paths = find_images(tested)
    model = load(model_file)
    if not isinstance(model, PaDiM):
        raise ValueError(
            f"{model_file} holds a {type(model).__name__}. Give a model from `covgeo inspect fit`."
        )
    model.backbone, model.device = backbone or model.backbone, device
    if false_alarm_rate is not None:
        model.false_alarm_rate = false_alarm_rate
    if output.is_file():
        raise ValueError(f"{output} is a file. Give a folder for the results.")

    evaluation, threshold = Evaluation(tested), model.threshold
    parts, unreadable = _inspect(model, threshold, folder, paths, output, evaluation)
    rows = ((part.name, part.score, part.defective) for part in parts)
    write_csv(output / "scores.csv", ["path", "score", "defective"], rows)
    summary = {
        "images": len(parts),
        "defective": sum(part.defective for part in parts),
        "unreadable": len(unreadable),
        "threshold": threshold,
        "false_alarm_rate": model.false_alarm_rate,
    } | evaluation.aurocs()
    text = page(str(folder), parts, unreadable, threshold, model.good_scores, _facts(summary))
    with replacing(output / REPORT) as draft:
        draft.write_text(text, "utf-8")
    _show(summary, {"scores": output / "scores.csv", "report": output / REPORT}, as_json)


def _inspect(
    model: "PaDiM",
    threshold: float,
    folder: Path,
    paths: list[Path],
    output: Path,
    evaluation: "Evaluation",
) -> tuple[list["Part"], list[str]]:
    """Write each image's heat map. Return the parts, worst first, and what could not be read."""
    from covgeo._files.atomic import replacing
    from covgeo.vision._images import UnreadableImageError, read_image
    from covgeo.vision._report import Part, overlay

    parts, unreadable = [], []
    for path in progress(paths, f"Scoring {len(paths)} files"):
        try:
            image = read_image(path)
        except UnreadableImageError as error:
            say(f"Warning: {error} It is not inspected.")
            unreadable.append(str(error))
            continue
        (anomaly_map,) = model.anomaly_maps([image])
        peak = float(anomaly_map.max())
        parts.append(Part(path.relative_to(folder), peak, peak > threshold))
        evaluation.add(path, image.shape[:2], anomaly_map)
        heat_map = output / parts[-1].heat_map
        heat_map.parent.mkdir(parents=True, exist_ok=True)
        with replacing(heat_map) as draft:
            overlay(image, anomaly_map, threshold).save(draft, compress_level=1)
    if not parts:
        raise ValueError(f"None of the images in {folder} could be read.")
    return sorted(parts, key=lambda part: -part.score), unreadable


_LABELS = {
    "images": ("Images", "{:,}"),
    "defective": ("Defective", "{:,}"),
    "unreadable": ("Unreadable", "{:,}"),
    "threshold": ("Threshold", "{:.4g}"),
    "false_alarm_rate": ("False-alarm rate", "{:.2%}"),
    "image_auroc": ("Image AUROC", "{:.4f}"),
    "pixel_auroc": ("Pixel AUROC", "{:.4f}"),
}


def _facts(summary: dict[str, Any]) -> dict[str, str]:
    return {_LABELS[key][0]: _LABELS[key][1].format(value) for key, value in summary.items()}


def _show(summary: dict[str, Any], written: dict[str, Path], as_json: bool) -> None:
    if as_json:
        print_json(summary | written)
        return
    for label, value in _facts(summary).items():
        print(f"{label + ':':<18}{value}")
    say(f"Wrote {' and '.join(map(str, written.values()))}.")
