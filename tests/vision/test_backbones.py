import subprocess
import sys

import pytest
import torch
import transformers
from inspection_parts import save_backbone
from safetensors.torch import load_file, save_file

from covgeo.vision._backbones import load_backbone

WIDTHS = {"hidden_sizes": [4, 4, 8, 8], "depths": [1, 1, 1, 1]}
TINY = {
    "dinov2": {"hidden_size": 8, "num_hidden_layers": 12, "num_attention_heads": 2},
    "resnet": WIDTHS | {"embedding_size": 4, "layer_type": "basic"},
    "convnext": WIDTHS,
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


@pytest.mark.parametrize("arguments", ["fit . -o model", "score model . -o out"])
def test_without_torch_the_commands_name_the_extra(tmp_path, arguments):
    script = "import sys; sys.modules['torch'] = None; from covgeo.cli import main; main()"
    command = [sys.executable, "-c", script, "inspect", *arguments.split()]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Visual inspection needs torch")
    assert "[vision]" in done.stderr
