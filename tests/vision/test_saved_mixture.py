"""The mixture_format files stand for the files that users have, so they are never rewritten."""

from pathlib import Path

import numpy as np
import torch

import covgeo
from covgeo.vision import PatchMixture
from covgeo.vision._engine import Exported

IMAGES = (np.arange(24 * 20 * 32 * 3) ** 2 % 1009 // 4).astype(np.uint8).reshape(24, 20, 32, 3)
SETTINGS = {"image_size": (16, 24), "n_features": 2, "region": (4, 2, 24, 16)}


def fitted(images):
    return PatchMixture(torch.nn.AvgPool2d(4), **SETTINGS).partial_fit(images)


def test_a_format_1_file_scores_as_it_did_and_merges_with_todays_fits():
    saved = covgeo.load(Path(__file__).with_name("mixture_format1.safetensors"))
    saved.backbone = torch.nn.AvgPool2d(4)
    np.testing.assert_allclose(saved.threshold, 5.8339772, rtol=1e-6)
    np.testing.assert_allclose(saved.score(IMAGES[21:]), [1.312394, 3.930021, 1.857848], rtol=1e-3)
    merged, whole = saved + fitted(IMAGES[19:]), fitted(IMAGES)
    assert merged.count == 24
    np.testing.assert_allclose(merged.good_scores, whole.good_scores, rtol=1e-2)


def test_a_format_2_file_and_its_export_score_as_they_did():
    """It has tiles, a mask, turned views and an image that was left out."""
    saved = covgeo.load(Path(__file__).with_name("mixture_format2.safetensors"))
    saved.backbone = torch.nn.AvgPool2d(4)
    assert saved.left_out == [("images[20]", 19.831841588020325)]
    for model in saved, Exported(Path(__file__).with_name("mixture_format1.onnx")):
        assert model.threshold == 5.317407965660095
        np.testing.assert_allclose(model.score(IMAGES[21:]), [1.24435, 2.11608, 3.02778], rtol=2e-3)
