"""A file from `covgeo inspect export`, run by onnxruntime."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from covgeo._errors import needs_extra
from covgeo._runtime.pool import thread_count
from covgeo.vision._defect_detector import DefectDetector
from covgeo.vision._framing import Framing, Ignored

FORMAT = 1


class Exported(DefectDetector):
    def __init__(self, file: Path | bytes) -> None:
        with needs_extra("onnx", "Scoring with an exported model"):
            import onnxruntime

        if isinstance(file, Path) and not file.is_file():
            raise FileNotFoundError(f"There is no file {file}.")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = thread_count(), 4
        try:
            source = os.fspath(file)
            self._session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors have no class in common
            raise ValueError(f"{file!s:.300} is truncated or damaged ({error}).") from None
        metadata = self._session.get_modelmeta().custom_metadata_map
        if "covgeo_format" not in metadata:
            raise ValueError(f"{file!s} was not written by `covgeo inspect export`.")
        if metadata["covgeo_format"] != str(FORMAT):
            raise ValueError(f"{file!s} was written by a newer covgeo. Upgrade covgeo to read it.")

        def setting(name: str) -> Any:
            return json.loads(metadata[name])

        size, tiles, region, bits = map(setting, ["image_size", "tiles", "region", "bits"])
        framing = Framing.checked(size, tiles, region, bits, None)
        # The graph blanks what is ignored. Only the mask's size is needed here, to check images.
        mask = setting("ignore") and Ignored(np.zeros(framing.shape, bool), setting("ignore"))
        self._framing, self._good_scores = framing._replace(ignore=mask), setting("good_scores")
        self.false_alarm_rate = setting("false_alarm_rate")
        self._chosen_threshold = setting("chosen_threshold")

    @property
    def good_scores(self) -> np.ndarray:
        return np.array(self._good_scores)

    def _map(self, image: np.ndarray) -> np.ndarray:
        # The graph can cut and scale an image too, but would need it whole in float32.
        inputs = {"image": self._framing.pixels(image)}
        if self._framing.region:
            inputs["region"] = np.array([0, 0, *self._framing.shape[::-1]], np.int64)
        (anomaly_map,) = self._session.run(["anomaly_map"], inputs)
        if not np.isfinite(anomaly_map).all():
            raise ValueError("The exported model gave NaN or infinity. Export it again.")
        return anomaly_map.astype(np.float64)
