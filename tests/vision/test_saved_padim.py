"""The padim_format files stand for the files that users have, so they are never rewritten."""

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


def test_a_format_2_file_scores_as_it_did():
    """It has tiles, a mask and an image that was left out."""
    saved = covgeo.load(Path(__file__).with_name("padim_format2.safetensors"))
    saved.backbone = torch.nn.AvgPool2d(4)
    images = (np.arange(24 * 20 * 32 * 3) ** 2 % 1009 // 4).astype(np.uint8).reshape(24, 20, 32, 3)
    assert saved.threshold == 3.3110241448809887
    np.testing.assert_allclose(saved.score(images[21:]), [4.171118, 5.261231, 4.444016], rtol=1e-4)
