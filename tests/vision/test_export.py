import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import transformers
from inspection_parts import SIZE, extractor, parts, write

from covgeo.vision import PaDiM, PatchMixture
from covgeo.vision._engine import Exported, exported

pytestmark = pytest.mark.slow

TESTED = np.concatenate([parts(4, seed=1), parts(2, seed=2, flawed=True)])
CORNER = np.add(*np.ogrid[:SIZE, :SIZE]) < 24
FRAMED = {"image_size": (24, 16), "tiles": (2, 3), "region": (4, 2, 58, 56), "ignore": CORNER}


@pytest.fixture(scope="module")
def transformer(tmp_path_factory):
    """A mixture on a tiny DINOv2, and a folder that holds its export."""
    folder = tmp_path_factory.mktemp("export")
    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=2, num_attention_heads=2)
    transformers.set_seed(0)
    transformers.Dinov2Model(config).save_pretrained(folder / "net")
    model = PatchMixture(folder / "net", image_size=(56, 70)).fit(parts(20))
    (folder / "part.onnx").write_bytes(exported(model))
    return model, folder


def assert_same_verdicts(model, content):
    session = onnxruntime.InferenceSession(content)
    for image, expected in zip(TESTED, model.inspect(TESTED), strict=True):
        score, anomaly_map, rejected = session.run(None, {"image": image / np.float32(255)})
        assert (score, rejected) == (pytest.approx(expected.score, rel=2e-3), expected.defective)
        np.testing.assert_allclose(anomaly_map, expected.anomaly_map, atol=5e-3 * score)
    assert expected.defective
    np.testing.assert_allclose(Exported(content).score(TESTED), model.score(TESTED), rtol=2e-3)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [(PatchMixture, FRAMED), (PaDiM, FRAMED), (PaDiM, {"image_size": SIZE, "pooled": True})],
)
def test_the_graph_alone_goes_from_a_cameras_pixels_to_the_models_verdict(kind, settings):
    model = kind(extractor(), **settings).fit(parts(20))
    assert_same_verdicts(model, exported(model))


def test_a_transformer_is_exported_with_its_settings_and_without_paths_or_features(transformer):
    model, folder = transformer
    assert_same_verdicts(model, content := (folder / "part.onnx").read_bytes())
    onnx.checker.check_model(graph := onnx.load_from_string(content))
    settings = {entry.key: json.loads(entry.value) for entry in graph.metadata_props}
    assert (settings["threshold"], settings["image_size"]) == (model.threshold, [56, 70])
    assert folder.name.encode() not in content
    assert b"site-packages" not in content
    patch = model._sample[0].features[0, 0]
    assert patch.tobytes() not in content


def test_the_command_scores_an_export_without_torch(transformer):
    model, folder = transformer
    write(folder / "in", TESTED)
    absent = "dict.fromkeys(['torch', 'transformers', 'onnx', 'onnxscript'])"
    script = f"import sys; sys.modules |= {absent}; from covgeo.cli import main; main()"
    command = [
        sys.executable,
        "-c",
        script,
        *["inspect", "score", "part.onnx", "in", "-o", "out", "--json"],
    ]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["defective"] == (model.score(TESTED) > model.threshold).sum()


def test_the_manuals_program_gives_the_models_score(transformer, monkeypatch):
    model, folder = transformer
    manual = (Path(__file__).parents[2] / "docs/inspection.md").read_text("utf-8")
    (program,) = re.findall(r"```python no-run\n([^`]*onnxruntime[^`]*)```", manual)
    monkeypatch.chdir(write(folder, TESTED[-1:], "0412.png"))
    exec(program, found := {})
    assert found["score"] == pytest.approx(model.score(TESTED[-1]).item(), rel=2e-3)
    assert found["rejected"]


def test_a_cut_or_foreign_file_is_named(transformer, tmp_path):
    graph = onnx.load(transformer[1] / "part.onnx")
    (tmp_path / "cut.onnx").write_bytes(graph.SerializeToString()[:9999])
    graph.ClearField("metadata_props")
    onnx.save(graph, tmp_path / "other.onnx")
    for name, reason in ("cut", "truncated"), ("other", "not written by"):
        with pytest.raises(ValueError, match=rf"{name}\.onnx \w+ {reason}"):
            Exported(tmp_path / f"{name}.onnx")
