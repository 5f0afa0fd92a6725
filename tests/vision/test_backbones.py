import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from inspection_parts import SIZE, parts, save_backbone, write
from safetensors.torch import load_file, save_file

import covgeo
from covgeo.vision import PaDiM
from covgeo.vision._backbones import load_backbone

WIDTHS = {"hidden_sizes": [4, 4, 8, 8], "depths": [1, 1, 1, 1]}
TINY = {
    "dinov2": {"hidden_size": 8, "num_hidden_layers": 12, "num_attention_heads": 2},
    "resnet": WIDTHS | {"embedding_size": 4, "layer_type": "basic"},
    "convnext": WIDTHS,
    "bit": {"hidden_sizes": [8, 16, 32, 64], "depths": [1, 1, 1, 1], "num_groups": 2},
    "swin": {"embed_dim": 4, "depths": [1, 1, 1, 1], "num_heads": [1, 1, 1, 1]},
}


def size_of(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.mark.parametrize("kind", TINY)
def test_a_cut_backbone_gives_the_maps_of_the_whole_one(tmp_path, kind):
    stages = [3, 6, 9] if kind == "dinov2" else [1, 2, 3]
    config = transformers.AutoConfig.for_model(kind, **TINY[kind])
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    whole = transformers.MODEL_FOR_BACKBONE_MAPPING[type(config)].from_pretrained(
        tmp_path, out_indices=stages
    )
    cut = load_backbone(str(tmp_path), None, 224)
    pixels = torch.randn(1, 3, 224, 224)
    torch.testing.assert_close(cut(pixels).feature_maps, whole(pixels).feature_maps, rtol=0, atol=0)
    assert size_of(cut) < size_of(whole)


def test_a_transformer_keeps_rows_and_columns_apart_on_an_oblong_image(tmp_path):
    config = transformers.Dinov2Config(**TINY["dinov2"])
    transformers.Dinov2Model(config).save_pretrained(tmp_path)
    good = np.random.default_rng(0).integers(100, 110, (20, 28, 70, 3), dtype=np.uint8)
    model = PaDiM(tmp_path, image_size=(28, 70), pooled=True).fit(good)
    good[0, :14, 42:56] = 255, 0, 0
    (anomaly_map,) = model.anomaly_maps(good[0])
    assert anomaly_map[:14, 42:56].max() == anomaly_map.max()


def with_processor(folder, **settings):
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return folder


@pytest.mark.parametrize(
    ("settings", "mean", "deviation"),
    [
        (
            {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.4, 0.5, 0.6]},
            [0.1, 0.2, 0.3],
            [0.4, 0.5, 0.6],
        ),
        ({"do_normalize": False}, 0, 1),
        ({"do_rescale": False, "image_mean": 127.5, "image_std": 51}, 0.5, 0.2),
    ],
)
def test_pixels_are_standardised_as_the_backbones_configuration_says(
    tmp_path, settings, mean, deviation
):
    folder = with_processor(save_backbone(tmp_path / "net"), **settings)
    network = load_backbone(str(folder), None, SIZE)

    def by_hand(standard):
        imagenet = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
        pixels = (standard * imagenet[1] + imagenet[0]).permute(0, 2, 3, 1)
        return network(
            ((pixels - torch.tensor(mean)) / torch.tensor(deviation)).permute(0, 3, 1, 2)
        )

    covgeo.save(PaDiM(folder, image_size=SIZE).partial_fit(parts(8)), tmp_path / "model")
    expected = PaDiM(by_hand, image_size=SIZE).partial_fit(parts(8)).score(parts(2, 1))
    np.testing.assert_allclose(covgeo.load(tmp_path / "model").score(parts(2, 1)), expected, 1e-3)


def test_a_saved_model_keeps_the_standardisation_that_it_was_fitted_with(tmp_path, caplog):
    model = PaDiM(folder := save_backbone(tmp_path / "net"), image_size=SIZE).partial_fit(parts(8))
    assert "standardised as for ImageNet" in caplog.text
    covgeo.save(model, tmp_path / "model")
    with_processor(folder, image_mean=0.5, image_std=0.5)
    assert covgeo.load(tmp_path / "model").score(parts(1, 1)) == model.score(parts(1, 1))


def test_missing_weights_are_never_filled_at_random(tmp_path):
    weights = load_file(file := save_backbone(tmp_path) / "model.safetensors")
    save_file({k: v for k, v in weights.items() if "embedder.convolution" not in k}, file)
    with pytest.raises(ValueError, match="lacks 1 weights"):
        load_backbone(str(tmp_path), None, 64)


def test_unusable_folders_and_settings_are_explained(tmp_path):
    with pytest.raises(OSError, match="does not hold a usable backbone"):
        load_backbone(str(tmp_path), None, 64)
    transformers.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="is a bert model"):
        load_backbone(str(tmp_path), None, 64)
    transformers.Dinov2Config().save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"patches of 14 pixels.* Use 266"):
        load_backbone(str(tmp_path), None, 256)
    with pytest.raises(ValueError, match="stages 0 to 12"):
        load_backbone(str(tmp_path), [3, 13], 224)


def test_a_backbone_that_cannot_be_downloaded_says_what_to_do(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(
        OSError, match=r"covgeo/never-cached .* could not be downloaded.*--local-dir"
    ):
        load_backbone("covgeo/never-cached", None, 224)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ModuleNotFoundError, match=r"needs transformers.*\[vision\]"):
        load_backbone("facebook/dinov2-small", None, 224)


@pytest.mark.slow
def test_without_torch_a_fit_names_the_extra(tmp_path):
    write(tmp_path, parts(1))
    script = "import sys; sys.modules['torch'] = None; from covgeo.cli import main; main()"
    command = [sys.executable, "-c", script, "inspect", "fit", ".", "-o", "model"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1
    assert "Error: Visual inspection needs torch" in done.stderr
    assert "[vision]" in done.stderr
