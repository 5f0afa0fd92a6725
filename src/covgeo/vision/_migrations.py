"""Saved inspectors of earlier versions, brought up to date without a change in their scores."""

from typing import Any

from covgeo.vision._features import IMAGENET


def inspector_1_to_2(state: dict[str, Any]) -> dict[str, Any]:
    """Version 1 left nothing out, and wrote these settings only where they were not the default."""
    count, scores = len(state["sample"]["keys"]), state.pop("good_scores")
    review = {"good_scores": scores, "left_out": [], "unlearned": [], "usual": 0.0}
    defaults = {"precision": "float32", "region": None}
    later = {"tiles": (1, 1), "bits": 16, "ignore": None, "keep_far_out": False}
    return state | {
        "parameters": defaults | state["parameters"] | later,
        "space": {"scaling": IMAGENET} | state["space"],
        "sample": state["sample"]
        | {"names": ["an image of a saved model"] * count, "turned": [[]] * count},
        "review": None if scores is None else review,
        "threshold": None,
    }


def mixture_1_to_2(state: dict[str, Any]) -> dict[str, Any]:
    state = inspector_1_to_2(state)
    return state | {"parameters": state["parameters"] | {"rotations": False}}
