"""Images with their maps laid over them, on one colour scale that breaks at the threshold."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.figure import Figure
from PIL import Image
from scipy.ndimage import binary_dilation

from covgeo.vision._defects import Levels
from covgeo.vision._framing import Framing
from covgeo.vision._images import resampled

# Colours run over these multiples of the threshold, so they mean the same in every image and run.
LOW, HIGH = 0.75, 2.0
# Blue against orange stays distinct in the common kinds of colour blindness.
UNDER, OVER = "#1c7ed6", ("#ff8c00", "#d6002a")
_WARM = LinearSegmentedColormap.from_list("over", OVER)
_LONGEST_SIDE = 512


class View(NamedTuple):
    """An image that has been judged."""

    image: np.ndarray
    levels: Levels
    threshold: float
    framing: Framing

    def heat_map(self) -> Image.Image:
        """Blue is near the threshold, warm and outlined is over it, and hatched is ignored."""
        scale = min(1, _LONGEST_SIDE / max(self.image.shape[:2]))
        height, width = (max(1, round(side * scale)) for side in self.image.shape[:2])
        ratio = resampled(self.levels.values, height, width) / max(self.threshold, 1e-30)
        over = resampled(self.levels.over, height, width) > 0
        colour = np.where(over[..., None], _WARM((ratio - 1) / (HIGH - 1)), to_rgba(UNDER))[..., :3]
        opacity = np.where(over, 0.45, np.interp(ratio, [LOW, 1], [0, 0.35]))[..., None]
        picture = self.framing.scaled(self.image, height, width).clip(0, 1)
        picture = picture * (1 - opacity) + colour * opacity
        picture[(ratio == 0) & (np.add(*np.ogrid[:height, :width]) % 8 < 3)] = 0.5
        picture[binary_dilation(over) & ~over] = 1, 0, 0
        return Image.fromarray(np.rint(255 * picture).astype(np.uint8))


def contact_sheet(pictures: Sequence[tuple[str, Image.Image]]) -> Figure:
    """The heat maps of the images that a fit left out, each under its name."""
    columns = max(min(len(pictures), 4), 2)
    rows = max(math.ceil(len(pictures) / columns), 1)
    figure = Figure(figsize=(3.6 * columns, 3.8 * rows + 0.5), layout="constrained")
    figure.suptitle("Left out of the model. A red line surrounds what is unusual.")
    for number, (name, picture) in enumerate(pictures, 1):
        axes = figure.add_subplot(rows, columns, number)
        axes.imshow(picture)
        axes.set_axis_off()
        # Spelled out, since the font may lack the letters of a name.
        axes.set_title(ascii(name)[1:-1][-40:], fontsize="medium", parse_math=False)
    return figure
