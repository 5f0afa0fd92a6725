"""Fitting an inspector to a folder of good parts, opening one, and exporting it."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from covgeo._files.atomic import replacing
from covgeo._files.models import load, save
from covgeo.vision._engine import (
    LEFT_OUT,
    DefectDetector,
    Exported,
    Inspector,
    UnreadableImageError,
    contact_sheet,
    exported,
    find_images,
    judged_pages,
    split_of,
    unreadable_in,
)

Progress = Callable[[list[Path], str], Iterable[Path]]


def training_images(folder: Path) -> list[Path]:
    return find_images(split_of(folder, "train"))


def fit(model: Inspector, paths: list[Path], output: Path, progress: Progress) -> dict[str, Any]:
    """Fit and save. The images that are left out are shown in a picture beside the model."""
    save(model.fit(progress(paths, f"Learning from {len(paths)} files")), output)
    summary = {
        "images": model.count,
        "unreadable": unreadable_in(model),
        "threshold": model.threshold,
        "false_alarm_rate": model.false_alarm_rate,
        "far_out": [{"path": name, "score": score} for name, score in model.left_out],
        "threshold_without_far_out": model.threshold,
    }
    picture = output.with_name(output.name + LEFT_OUT)
    if not model.left_out or str(output) == "-":
        picture.unlink(missing_ok=True)  # it would be taken for this model's
        return summary
    with replacing(picture) as draft:
        contact_sheet(list(_left_out(model, paths))).savefig(draft, dpi=100)
    return summary | {"picture": picture}


def _left_out(model: Inspector, paths: list[Path]) -> Iterator[tuple[str, Image.Image]]:
    for name, _ in model.left_out:
        for path in (path for path in paths if name.startswith(str(path))):
            for page, view in judged_pages(model, path, model.threshold):
                if str(page) == name and not isinstance(view, UnreadableImageError):
                    yield path.name + name.removeprefix(str(path)), view.heat_map()


def opened(
    file: Path, rate: float | None, threshold: float | None, backbone: str | None, device: str
) -> DefectDetector:
    """A model from `fit` or from `export`, with the settings that the user gave in place."""
    model: DefectDetector
    if file.suffix.lower() == ".onnx":
        if backbone or device != "cpu":
            raise ValueError(
                f"{file} holds its backbone and runs on the CPU. Drop --backbone and --device."
            )
        model = Exported(file)
    elif isinstance(saved := load(file), Inspector):
        saved.backbone, saved.device = backbone or saved.backbone, device
        model = saved
    else:
        raise ValueError(
            f"{file} holds a {type(saved).__name__}. Give a model from `covgeo inspect fit`."
        )
    if rate is not None:
        model.false_alarm_rate = rate
    if threshold is not None:
        model.threshold = threshold
    return model


def export(model: DefectDetector, output: Path) -> dict[str, Any]:
    if not isinstance(model, Inspector):
        raise ValueError("That model is exported already. Give one from `covgeo inspect fit`.")
    content = exported(model)
    with replacing(output) as draft:
        draft.write_bytes(content)
    return {"threshold": model.threshold, "bytes": len(content)}
