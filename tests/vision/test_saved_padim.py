"""padim_format1.safetensors stands for the files that users have, so it is never rewritten."""

from pathlib import Path

import numpy as np
import torch

import covgeo
from covgeo.vision import PaDiM

IMAGES = (np.arange(21 * 16 * 16 * 3) ** 2 % 1009 // 4).astype(np.uint8).reshape(21, 16, 16, 3)


def quarters(pixels):
    return torch.nn.functional.avg_pool2d(pixels, 8)


def fitted(images):
    return PaDiM(quarters, image_size=16, n_features=2).partial_fit(images)


def test_a_format_1_file_agrees_and_merges_with_todays_fits():
    saved = covgeo.load(Path(__file__).with_name("padim_format1.safetensors"))
    saved.backbone = quarters
    for found, expected in [
        (saved, fitted(IMAGES[:19])),
        (saved + fitted(IMAGES[19:]), fitted(IMAGES)),
    ]:
        np.testing.assert_allclose(found.good_scores, expected.good_scores, rtol=1e-4)
        np.testing.assert_allclose(found.score(IMAGES), expected.score(IMAGES), rtol=1e-4)
