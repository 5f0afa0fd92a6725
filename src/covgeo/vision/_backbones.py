"""Pretrained networks from the Hugging Face hub or a folder, cut after the last stage used."""

import logging
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import torch

from covgeo._errors import needs_extra
from covgeo.vision._features import IMAGENET, Scaling


def load_backbone(
    name: str,
    layers: Sequence[int] | None,
    image_size: int | tuple[int, int],
    depths: Sequence[float] = (1 / 4, 2 / 4, 3 / 4),
) -> torch.nn.Module:
    """The `AutoBackbone` of that name, giving the stages `layers`.

    The default is the stages that lie the shares `depths` of the way through.
    """
    with needs_extra("vision", "A pretrained backbone"):
        from transformers import MODEL_FOR_BACKBONE_MAPPING, AutoConfig

    with _loading(name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if type(config) not in MODEL_FOR_BACKBONE_MAPPING or not hasattr(config, "stage_names"):
        raise ValueError(
            f"{name} is a {config.model_type} model, which transformers' AutoBackbone does not "
            "support. Try facebook/dinov2-small or microsoft/resnet-18."
        )
    for side in np.atleast_1d(image_size):
        _check_patches(config, side)
    depth = len(config.stage_names) - 1  # stage 0 is the stem
    stages = sorted(set(layers or (math.ceil(round(depth * share, 9)) for share in depths)))
    if stages[0] < 0 or stages[-1] > depth:
        raise ValueError(f"layers is {layers}, but {name} has the stages 0 to {depth}.")
    config.out_indices = stages
    # AutoBackbone.from_pretrained would first ask the hub whether the name exists, which fails
    # without a network and takes a local folder for a timm model. This is the class that it picks.
    with _loading(name):
        network, report = MODEL_FOR_BACKBONE_MAPPING[type(config)].from_pretrained(
            name, config=config, dtype=torch.float32, output_loading_info=True
        )
    # Some backbones add norms to their outputs. Those start as plain standardisation.
    if missing := sorted(key for key in report["missing_keys"] if "norm" not in key):
        raise ValueError(f"{name} lacks {len(missing)} weights, such as {missing[0]}.")
    _drop_stages_after(network, stages[-1], depth)
    return network


def scaling_of(name: str) -> Scaling:
    """What the backbone's image processor subtracts from pixels of 0 to 1, and divides them by.

    Its resizing and cropping are not used, since they would cut the edges off a part.
    """
    # The file is read directly, since some processors cannot be built without torchvision.
    from transformers import ImageProcessingMixin

    config: dict[str, Any] = {}
    with suppress(OSError), _loading(name):
        config, _ = ImageProcessingMixin.get_image_processor_dict(name)
    pair = config.get("image_mean"), config.get("image_std")
    if config.get("do_normalize") is False:
        pair = 0, 1
    if None in pair:
        logging.getLogger("covgeo").warning(
            f"Found no preprocessor_config.json with image_mean and image_std for {name}, so "
            "pixels are standardised as for ImageNet."
        )
        return IMAGENET
    white = (
        255 if config.get("do_rescale") is False else 255 * config.get("rescale_factor", 1 / 255)
    )
    # Rounded, because some files hold 0.485 as 0.48500001430511475.
    mean, deviation = (tuple(np.round(np.full(3, each) / white, 7).tolist()) for each in pair)
    return mean, deviation


def _check_patches(config: Any, image_size: int) -> None:
    patch = getattr(config, "patch_size", 1)
    if isinstance(patch, int) and image_size % patch:
        raise ValueError(
            f"This backbone cuts images into patches of {patch} pixels, and would not see the edge "
            f"of an image of size {image_size}. Use {math.ceil(image_size / patch) * patch}."
        )


def _drop_stages_after(network: torch.nn.Module, last: int, depth: int) -> None:
    """Backbones run every stage, whichever are asked for."""
    for name, module in network.named_modules():
        is_stack = name.rpartition(".")[2] in ("layer", "layers", "stages")
        if is_stack and isinstance(module, torch.nn.ModuleList) and len(module) == depth:
            del module[max(last, 1) :]
            break
    if network.config.model_type == "bit":  # it ends in a norm of the last stage's width, unused
        network.bit.norm = torch.nn.Identity()


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """One clear error, and no table of the classifier weights that a backbone leaves unused."""
    from safetensors import SafetensorError
    from transformers.utils import logging as log

    verbosity = log.get_verbosity()
    log.set_verbosity_error()
    hook = log.set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    try:
        yield
    except (OSError, ValueError, RuntimeError, SafetensorError) as error:
        cause = str(error).partition("\n")[0]
        if os.path.isdir(name):
            raise OSError(f"The folder {name} does not hold a usable backbone. {cause}") from error
        raise OSError(
            f"The backbone {name} is not a folder here and could not be downloaded. Check the name "
            "and the connection, or fetch it elsewhere with `hf download NAME --local-dir FOLDER` "
            f"and give that folder as the backbone. The cause: {cause}"
        ) from error
    finally:
        log.set_verbosity(verbosity)
        log.set_tqdm_hook(hook)
