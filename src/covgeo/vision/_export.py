"""An inspector as one ONNX graph: the framing, the backbone, the scorer and the verdict.

torch exports the backbone. The rest is written here in ONNX's own text, and `as_onnx` checks the
whole against the inspector.
"""

import copy
import json
import logging
import math
import os
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import torch
from onnx import compose, numpy_helper, parser

import covgeo
from covgeo.vision._exported import FORMAT, Exported
from covgeo.vision._features import card_of, name_of
from covgeo.vision._inspector import Inspector, enlargement
from covgeo.vision._local_gaussians import NEAREST
from covgeo.vision._mixture import FAINT, PatchMixture
from covgeo.vision._padim import PaDiM

_OPSET = 20  # the first with Gelu
_MOST_BYTES = 2**31  # of one protocol buffer

# Gather fails on an image that is too small, where Slice would quietly cut less.
_REGION = """
    given = OptionalHasElement(region)
    box = If(given) <
        then_branch = theirs () => (int64[4] a) { a = OptionalGetElement(region) },
        else_branch = ours () => (int64[4] b) { b = Identity(own_region) }>
    left = Gather(box, i0)
    top = Gather(box, i1)
    across = Gather(box, i2)
    down = Gather(box, i3)
    right = Add(left, across)
    bottom = Add(top, down)
    rows = Range(top, bottom, i1)
    columns = Range(left, right, i1)
    band = Gather(image, rows)
    cut = Gather<axis = 1>(band, columns)
"""
_FEATURES = """
    planes = Transpose<perm = [2, 0, 1]>(cut)
    batch = Unsqueeze(planes, axis0)
    scaled = Resize<mode = "linear", antialias = 1, exclude_outside = 1>(batch, , , size)
    seen_pixels = Cast<to = 1>(seen)
    blanked = Mul(scaled, seen_pixels)
    split = Reshape(blanked, split_shape)
    by_tile = Transpose<perm = [1, 3, 2, 4, 0]>(split)
    tiles = Reshape(by_tile, tiles_shape)
    channels = Scan<num_scan_inputs = 1>(tiles)
    projected = MatMul(channels, projection)
    in_rows = Reshape(projected, grid_of_tiles)
    stitched = Transpose<perm = [0, 2, 1, 3, 4]>(in_rows)
    features = Reshape(stitched, patches_shape)

    integers = Cast<to = 1>(triangles)
    squares = Gather<axis = 1>(integers, unpacking)
    whitening = Mul(squares, steps)
"""
_PADIM = """
    deviations = Sub(features, means)
    as_rows = Unsqueeze(deviations, axis1)
    white = MatMul(as_rows, whitening)
    lengths = ReduceL2<keepdims = 0>(white, axis2)
    grid = Reshape(lengths, grid_shape)
    distances = Mul(grid, patches_seen)
"""
# Each cell whitens only the patches that have it among their nearest.
_MIXTURE = """
    halves = Cast<to = 10>(features)
    patches = Cast<to = 1>(halves)
    closeness = Gemm<transB = 1>(patches, means, offsets)
    closest, nearest = TopK(closeness, n_nearest)
    lengths = Loop(n_cells, , unmeasured) <
        body = one_cell (int64 cell, bool go, float[n] before) => (bool again, float[n] after) {
            again = Identity(go)
            is_near = Equal(nearest, cell)
            places = NonZero(is_near)
            members = Gather(places, i0)
            chosen = Gather(patches, members)
            mean = Gather(means, cell)
            matrix = Gather(whitening, cell)
            deviations = Sub(chosen, mean)
            white = MatMul(deviations, matrix)
            found = ReduceL2<keepdims = 0>(white, axis1)
            after = ScatterElements<reduction = "min">(before, members, found)
        }>
    counted = Gather(lengths, looked_at)
    ranked, order = TopK(counted, n_counted)
    top_ones = Slice(ranked, axis0, n_top)
    top_mean = ReduceMean<keepdims = 0>(top_ones)
    middle_ones = Gather(ranked, middle)
    median = ReduceMean<keepdims = 0>(middle_ones)
    level = Min(median, usual)
    score = Sub(top_mean, level)
    excess = Sub(lengths, level)
    trace = Mul(lengths, faint)
    shown = Max(excess, trace)
    grid = Reshape(shown, grid_shape)
    distances = Mul(grid, patches_seen)
"""
_BLUR = """
    taller = MatMul(enlarge_down, distances)
    enlarged = MatMul(taller, enlarge_across)
    blurred = Mul(enlarged, seen_pixels)
    peak = ReduceMax<keepdims = 0>(blurred)
"""
_PADIM_SCORE = """
    score = Identity(peak)
    anomaly_map = Identity(blurred)
"""
_MIXTURE_SCORE = """
    divisor = Max(peak, tiny)
    shares = Div(blurred, divisor)
    anomaly_map = Mul(shares, score)
"""
# Not Greater, which would pass a score of NaN.
_VERDICT = """
    passed = LessOrEqual(score, threshold)
    rejected = Not(passed)
"""


def as_onnx(model: Inspector) -> bytes:
    if model._settings.precision != "float32":
        raise ValueError(
            "This model's threshold was set with the backbone in bfloat16, and an exported one "
            "runs in float32, so the verdicts would differ. Fit it again without --precision."
        )
    framing, backbone = model._framing, _backbone(model)
    constants = _framing_constants(model)
    if isinstance(model, PatchMixture):
        scorer, constants = _MIXTURE + _BLUR + _MIXTURE_SCORE, constants | _mixture(model)
    else:
        assert isinstance(model, PaDiM)
        scorer, constants = _PADIM + _BLUR + _PADIM_SCORE, constants | _padim(model)
    height, width = framing.shape
    region = ", optional(int64[4]) region" if framing.region else ""
    whole = parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : {_OPSET}]>
        inspector (float[height, width, 3] image {region})
            => (float score, float[{height}, {width}] anomaly_map, bool rejected) {{
            {_REGION if framing.region else "cut = Identity(image)"}
            {_FEATURES} {scorer} {_VERDICT}
        }}""")
    used = {word.strip("()<>,") for word in onnx.printer.to_text(whole).replace("(", " ").split()}
    whole.graph.initializer.extend(
        numpy_helper.from_array(_single(value), name)
        for name, value in constants.items()
        if name in used
    )
    (scan,) = (node for node in whole.graph.node if node.op_type == "Scan")
    scan.attribute.append(onnx.helper.make_attribute("body", backbone))
    whole.producer_name, whole.producer_version = "covgeo", covgeo.__version__
    onnx.helper.set_model_props(whole, {k: json.dumps(v) for k, v in _metadata(model).items()})
    content = whole.SerializeToString()
    _verify(model, content)
    return content


def _backbone(model: Inspector) -> onnx.GraphProto:
    """From one tile's pixels to its channels."""
    extractor = copy.deepcopy(model._encoder().extractor)
    if 4 * sum(weights.numel() for weights in extractor.parameters()) > _MOST_BYTES - 2**27:
        raise ValueError("This backbone is too large for one ONNX file, which holds 2 GB.")
    if hasattr(extractor.network, "set_attn_implementation"):
        from transformers import AttentionInterface

        AttentionInterface.register("covgeo", _attention)
        extractor.network.set_attn_implementation("covgeo")
    card = torch.from_numpy(card_of(*model._framing.tile))
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists torchvision's operators
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                extractor, (card,), dynamo=True, opset_version=_OPSET, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise ValueError(f"torch cannot export this backbone: {cause}") from error
    graph = program.model_proto.graph
    for part in graph, *graph.node, *graph.value_info, *graph.input, *graph.output:
        part.ClearField("metadata_props")  # stack traces, with this machine's paths
    return compose.add_prefix_graph(graph, "backbone.")


def _attention(
    _: Any,
    query: Any,
    key: Any,
    value: Any,
    attention_mask: Any,
    scaling: float | None = None,
    **__: Any,
) -> tuple[torch.Tensor, None]:
    """transformers' own adds a mask of zeros, or searches for NaN, in a fifth of all the time.

    One head at a time, so that its weights stay in the cache.
    """
    query = query * (scaling or query.shape[-1] ** -0.5)
    logits: Iterator[Any] = (q @ k.mT for q, k in zip(query.unbind(1), key.unbind(1), strict=True))
    if attention_mask is not None:
        masks = attention_mask.expand(-1, query.shape[1], -1, -1).unbind(1)
        logits = map(torch.add, logits, masks)
    heads = [each.softmax(-1) @ v for each, v in zip(logits, value.unbind(1), strict=True)]
    return torch.stack(heads, 2), None


def _framing_constants(model: Inspector) -> dict[str, Any]:
    assert model._space
    framing, (rows, columns, size) = model._framing, model._space.card.shape
    (down, across), (height, width) = framing.tiles, framing.tile
    grid = down * rows, across * columns
    enlarge_down, enlarge_across = map(enlargement, grid, framing.shape, framing.tiles)
    return {
        **{f"i{number}": number for number in range(4)},
        **{f"axis{number}": [number] for number in range(3)},
        "own_region": framing.region,
        "size": [1, 3, *framing.shape],
        "seen": framing.seen() if framing.ignore else True,
        "split_shape": [3, down, height, across, width],
        "tiles_shape": [-1, height, width, 3],
        "grid_of_tiles": [down, across, rows, columns, size],
        "patches_shape": [-1, size],
        "grid_shape": grid,
        "patches_seen": framing.patches_seen(*grid).astype(float),
        "enlarge_down": enlarge_down,
        "enlarge_across": enlarge_across.T,
        "threshold": model.threshold,
    }


def _padim(model: PaDiM) -> dict[str, Any]:
    assert model._space
    means, covariances = model._gaussians()
    size = means.shape[-1]
    factors = np.linalg.cholesky(covariances.reshape(-1, size, size))
    return _whitening(factors) | {
        "projection": model._space.projection,
        "means": means.reshape(-1, size),
    }


def _mixture(model: PatchMixture) -> dict[str, Any]:
    assert model._space
    cells, seen = model._scorer, model._seen.ravel()
    count = int(seen.sum())
    return _whitening(cells.factors) | {
        "projection": model._space.projection / math.sqrt(model._space.unit),
        "means": cells.means,
        "offsets": -np.vecdot(cells.means, cells.means) / 2,
        "n_nearest": [min(NEAREST, len(cells.means))],
        "n_cells": len(cells.means),
        "unmeasured": np.full(len(seen), np.inf),
        "looked_at": np.flatnonzero(seen),
        "tiny": 1e-30,
        "n_counted": [count],
        "n_top": [model._n_top(count)],
        "middle": [(count - 1) // 2, count // 2],
        "usual": model._review.usual,
        "faint": FAINT,
    }


def _whitening(factors: np.ndarray) -> dict[str, Any]:
    """The matrices L⁻ᵀ as triangles of 16-bit steps, which is a quarter of float32 squares."""
    size = factors.shape[-1]
    matrices = np.linalg.inv(factors.astype(np.float64)).mT
    steps = np.abs(matrices).max(axis=1, keepdims=True) / 32767
    upper, unpacking = np.tri(size, dtype=bool).T, np.zeros((size, size), np.int32)
    unpacking[upper] = 1 + np.arange(upper.sum())  # 0 is the place of the zero put first
    triangles = np.pad(np.rint(matrices / steps)[:, upper], [(0, 0), (1, 0)]).astype(np.int16)
    return {"triangles": triangles, "unpacking": unpacking, "steps": steps}


def _single(value: Any) -> np.ndarray:
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype.kind == "f" else array


def _metadata(model: Inspector) -> dict[str, Any]:
    mask, name = model._framing.ignore, name_of(model.backbone)
    return model._parameters() | {
        "covgeo_format": FORMAT,
        "method": model._method,
        "backbone": os.path.basename(name) if os.path.isdir(name) else name,
        "ignore": mask and mask.frame,
        "threshold": model.threshold,
        "chosen_threshold": model._chosen_threshold,
        "good_scores": model.good_scores.tolist(),
    }


def _verify(model: Inspector, content: bytes) -> None:
    framing = model._framing
    left, top, width, height = framing.region or (0, 0, *framing.shape[::-1])
    card = card_of(top + height, left + width)
    ours, theirs = model._map(card), Exported(content)._map(card)
    if not (gap := np.abs(theirs - ours).max() / ours.max()) < 0.01:
        raise ValueError(
            f"The exported model's map of a test image is {gap:.1%} off, so it was not written. "
            "This backbone may use an operation that ONNX computes differently."
        )
