"""An object's state as JSON plus named arrays, and back.

JSON's own values stand for themselves. Anything else is a JSON object whose `type` says what it is.
"""

import math
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from covgeo._arrays.coercion import is_tensor
from covgeo._errors import needs_extra
from covgeo._files.pipelines import FOREIGN_KINDS, foreign_object, foreign_state

# A file names a class by one of these words only. They are part of the format: never change one.
KINDS = {
    "moments": ("covariance", "Moments"),
    "mahalanobis": ("mahalanobis", "Mahalanobis"),
    "padim": ("vision", "PaDiM"),
    "covariances": ("estimators", "Covariances"),
    "geodesic_flow_classifier": ("estimators", "GeodesicFlowClassifier"),
    "geodesic_flow_kernel": ("estimators", "GeodesicFlowKernel"),
    "k_means": ("estimators", "KMeans"),
    "k_neighbors_classifier": ("estimators", "KNeighborsClassifier"),
    "large_margin_metric": ("estimators", "LargeMarginMetric"),
    "mdm": ("estimators", "MDM"),
    "outlier_detector": ("estimators", "OutlierDetector"),
    "recenter": ("estimators", "Recenter"),
    "sampled_geodesic_flow": ("estimators", "SampledGeodesicFlow"),
    "tangent_space": ("estimators", "TangentSpace"),
    "trace_ratio_metric": ("estimators", "TraceRatioMetric"),
    "filter_bank": ("estimators", "FilterBank"),
    "delays": ("estimators", "Delays"),
    "xdawn": ("estimators", "Xdawn"),
    "xdawn_covariances": ("estimators", "XdawnCovariances"),
    "erp_covariances": ("estimators", "ERPCovariances"),
    "shrinkage": ("estimators", "Shrinkage"),
    "csp": ("estimators", "CSP"),
    "fgmdm": ("estimators", "FgMDM"),
    "potato": ("estimators", "Potato"),
    "procrustes": ("estimators", "Procrustes"),
    "process_monitor": ("estimators", "ProcessMonitor"),
    "ssvep_classifier": ("estimators", "SSVEPClassifier"),
    "decoder": ("estimators", "Decoder"),
    "patch_mixture": ("vision", "PatchMixture"),
}
FOREIGN_NAMES = "scikit-learn's " + ", ".join(name for _, name in FOREIGN_KINDS.values())
_BIT_GENERATORS = {
    cls.__name__: cls
    for cls in (
        np.random.MT19937,
        np.random.PCG64,
        np.random.PCG64DXSM,
        np.random.Philox,
        np.random.SFC64,
    )
}


class UnknownKindError(Exception):
    """A state names something that this version does not have."""


def _class_of(kind: str) -> Any:
    if kind not in KINDS | FOREIGN_KINDS:
        raise UnknownKindError(kind)
    module, name = (KINDS | FOREIGN_KINDS)[kind]
    return getattr(import_module(f"covgeo.{module}" if kind in KINDS else module), name)


def kind_of(value: object) -> str | None:
    """A subclass has no kind, since it would come back as its parent."""
    cls = type(value)
    named = (kind for kind, (_, name) in (KINDS | FOREIGN_KINDS).items() if name == cls.__name__)
    return next((kind for kind in named if _class_of(kind) is cls), None)


def encode(value: Any, where: str, arrays: dict[str, np.ndarray]) -> Any:
    """Describe `value` in JSON, adding its arrays to `arrays` under names that begin `where`."""

    def nested(type_: str, inner: Any) -> dict[str, Any]:
        return {"type": type_, "value": encode(inner, where, arrays)}

    if isinstance(value, np.generic):
        return nested("scalar", np.asarray(value))
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "value": repr(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list):
        return [encode(item, f"{where}.{i}", arrays) for i, item in enumerate(value)]
    if isinstance(value, tuple):
        return nested("tuple", list(value))
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        items = {key: encode(item, f"{where}.{key}", arrays) for key, item in value.items()}
        return {"type": "dict", "value": items}
    if isinstance(value, dict):
        return nested("pairs", list(value.items()))
    if isinstance(value, np.ndarray):
        return _encode_array(value, where, arrays)
    if is_tensor(value):
        if str(value.dtype) == "torch.bfloat16":  # which NumPy lacks
            return nested("bfloat16_tensor", value.float().numpy(force=True))
        return nested("tensor", value.numpy(force=True))
    if isinstance(value, np.random.RandomState):
        return nested("random_state", value.get_state(legacy=False))
    if isinstance(value, np.random.Generator):
        return nested("generator", value.bit_generator.state)
    if kind := kind_of(value):
        version = 1 + len(_migrations(type(value)))
        state = value._state() if kind in KINDS else foreign_state(value)
        return nested(kind if version == 1 else f"{kind}/{version}", state)
    raise _unsaveable(where, f"a {type(value).__name__}")


def _encode_array(array: np.ndarray, where: str, arrays: dict[str, np.ndarray]) -> Any:
    if array.dtype.kind in "OUT":
        items = encode(array.ravel().tolist(), where, arrays)
        type_ = "text_array" if array.dtype.kind == "U" else "object_array"
        return {"type": type_, "value": items, "shape": array.shape}
    if array.dtype.kind in "mM":
        ticks = _encode_array(array.astype(np.int64), where, arrays)
        return {"type": "time_array", "value": ticks, "dtype": array.dtype.name}
    if array.dtype.kind == "c":  # safetensors has no complex128
        parts = _encode_array(np.stack([array.real, array.imag], axis=-1), where, arrays)
        return {"type": "complex_array", "value": parts}
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise _unsaveable(where, f"an array of {array.dtype}")
    while where in arrays:  # a key with a dot in it can spell another's path
        where += "'"
    # safetensors writes the buffer as it lies, whatever the strides.
    arrays[where] = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
    return {"type": "array", "value": where}


def _unsaveable(where: str, what: str) -> TypeError:
    return TypeError(
        f"Cannot save {where}, which is {what}. A file holds no code, but only numbers, text, "
        f"arrays, covgeo's own objects, and {FOREIGN_NAMES}. Use one of these or a built-in "
        "choice by its name, or use pickle."
    )


def decode(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The inverse of `encode`."""
    if isinstance(node, list):
        return [decode(item, arrays) for item in node]
    if not isinstance(node, dict):
        return node
    if node["type"] == "dict":
        return {key: decode(item, arrays) for key, item in node["value"].items()}
    value = decode(node["value"], arrays)
    match node["type"]:
        case "float":
            return float(value)
        case "tuple":
            return tuple(value)
        case "pairs":
            return dict(value)
        case "scalar":
            return value[()]
        case "array":
            return arrays[value]
        case "text_array":
            return np.array(value, str).reshape(node["shape"])
        case "object_array":
            return np.fromiter(value, object).reshape(node["shape"])
        case "time_array":
            return value.astype(node["dtype"])
        case "complex_array":
            return value.view(np.promote_types(value.dtype, np.complex64))[..., 0]
        case "tensor":
            return _tensor(value)
        case "bfloat16_tensor":
            return _tensor(value).bfloat16()
        case "generator":
            return np.random.Generator(_bit_generator(value))
        case "random_state":
            random_state = np.random.RandomState(_bit_generator(value))
            random_state.set_state(value)
            return random_state
        case word:
            return _restored(word, value)


def _restored(word: str, state: dict[str, Any]) -> Any:
    """The object of a "kind", or of a "kind/version", which earlier releases know to refuse."""
    kind, _, suffix = word.partition("/")
    cls, version = _class_of(kind), int(suffix) if suffix.isdecimal() else 1
    if version > 1 + len(_migrations(cls)):
        raise UnknownKindError(f"{kind} of version {version}")
    for migrate in _migrations(cls)[version - 1 :]:
        state = migrate(state)
    return cls._from_state(state) if kind in KINDS else foreign_object(cls, state)


def _migrations(cls: type) -> Sequence[Callable[[dict[str, Any]], dict[str, Any]]]:
    """A class's `_migrations[k]` takes the state of version k + 1 to that of the next."""
    return getattr(cls, "_migrations", ())


def _tensor(array: np.ndarray) -> Any:
    with needs_extra("torch", "Loading an object that holds tensors"):
        import torch
    return torch.from_numpy(array)


def _bit_generator(state: dict[str, Any]) -> np.random.BitGenerator:
    generator: Any = _BIT_GENERATORS[state["bit_generator"]]()
    generator.state = state
    return generator
