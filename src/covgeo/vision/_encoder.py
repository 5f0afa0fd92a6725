"""A loaded backbone, which either defines a model's feature space or must reproduce it."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch

from covgeo.vision._backbones import load_backbone, scaling_of
from covgeo.vision._features import IMAGENET, Backbone, FeatureSpace, Scaling, card_of, name_of
from covgeo.vision._framing import Framing
from covgeo.vision._settings import Settings


class Encoder:
    """Turns pixels `(height, width, 3)` into features `(rows, columns, features)` of `space`."""

    def __init__(
        self,
        backbone: Backbone | None,
        device: str,
        settings: Settings,
        framing: Framing,
        depths: Sequence[float],
        space: FeatureSpace | None,
        n_features: Callable[[int, int], int],
    ) -> None:
        if backbone is None:
            raise ValueError(
                "This model was fitted with a feature extractor of your own, which a file cannot "
                "hold. In Python, set model.backbone to that extractor after loading."
            )
        if callable(backbone):
            # A module is copied, since its owner may go on training it.
            network = copy.deepcopy(backbone) if isinstance(backbone, torch.nn.Module) else backbone
            scaling = space.scaling if space else IMAGENET
        else:
            name = os.fspath(backbone)
            network = load_backbone(name, settings.layers, framing.tile, depths)
            scaling = space.scaling if space else scaling_of(name)
        self.extractor = extract = Extractor(network, device, scaling)
        # Always in float32: bfloat16 differs too much between machines to identify a backbone.
        card = card_of(*framing.tile)
        if space is None:
            rows, columns, channels = (features := extract.features(card)).shape
            size = n_features(rows * columns, channels)
            space = FeatureSpace.of(features, size, settings.random_state, scaling)
        if not space.comes_from(extract.features(card)):
            raise ValueError(
                f"The backbone ({name_of(backbone)}) does not repeat the features that this "
                "model was built on. Use the same weights, with nothing random, or start anew."
            )
        self.backbone, self.device, self.space = backbone, device, space
        self._precision, self._tiles = settings.precision, framing.tiles

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        # One tile at a time: in a batch, the rounding would depend on the other tiles.
        def features(tile: np.ndarray) -> np.ndarray:
            return self.extractor.features(tile, self._precision) @ self.space.projection

        rows = (np.hsplit(row, self._tiles[1]) for row in np.vsplit(pixels, self._tiles[0]))
        return np.vstack([np.hstack(list(map(features, row))) for row in rows])


class Extractor(torch.nn.Module):
    """A network's feature maps on one grid, that of the middle map: `(height, width, channels)`."""

    def __init__(self, network: Callable[..., Any], device: str, scaling: Scaling) -> None:
        super().__init__()
        try:
            self._device = torch.zeros(1, device=device).device
        except (RuntimeError, AssertionError, ImportError) as error:
            cause = str(error).partition("\n")[0]
            raise ValueError(f"Cannot compute on the device {device!r}: {cause}") from None
        self.network = network
        self.eval().to(self._device)
        self._mean, self._deviation = torch.tensor(scaling, dtype=torch.float32)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        standard = (pixels - self._mean) / self._deviation
        output = self.network(standard[None].permute(0, 3, 1, 2).to(self._device))
        maps = _feature_maps(output)
        grid = maps[(len(maps) - 1) // 2].shape[2:]
        return torch.cat([_on_grid(each, grid)[0].permute(1, 2, 0) for each in maps], -1)

    @torch.inference_mode()
    def features(self, pixels: np.ndarray, precision: str = "float32") -> np.ndarray:
        halved = precision == "bfloat16"
        with torch.autocast(self._device.type, torch.bfloat16) if halved else nullcontext():
            features = self(torch.from_numpy(pixels)).numpy()
        if not np.isfinite(features).all():
            raise ValueError("The backbone returned NaN or infinity. Check its weights and dtype.")
        return features


def _feature_maps(output: Any) -> list[torch.Tensor]:
    """On the CPU, where everything after the network runs: Apple's MPS lacks much of it."""
    output = getattr(output, "feature_maps", output)
    if isinstance(output, Mapping):
        output = list(output.values())
    maps = output if isinstance(output, list | tuple) else [output]
    if not maps or any(getattr(each, "ndim", None) != 4 for each in maps):
        found = [tuple(each.shape) if hasattr(each, "shape") else type(each) for each in maps]
        raise ValueError(
            "A backbone must return feature maps (batch, channels, height, width): one, or a list "
            f"or dict of them. This one returned {found}."
        )
    return [torch.as_tensor(each).cpu().float() for each in maps]


def _on_grid(maps: torch.Tensor, grid: Sequence[int]) -> torch.Tensor:
    if maps.shape[2:] == grid:
        return maps
    return torch.nn.functional.interpolate(maps, grid, mode="area")
