"""The image transforms, each built from its config block. None changes the image that it is given."""

import math
from collections.abc import Callable
from statistics import NormalDist
from xml.etree import ElementTree

import numpy as np

from cntkpy._formats.config import Config
from cntkpy._formats.images.decoding import MAX_PIXELS
from cntkpy._formats.images.resizing import TAPS, resize

_MASK = 2**64 - 1


class Draws:
    """SplitMix64. Each sample has a generator of its own, and seeding one of the library's costs more than a crop."""

    __slots__ = ("_state",)

    def __init__(self, seed: int, position: int = 0, sequence: int = 0) -> None:
        self._state = seed * 0xD1342543DE82EF95 + position * 0xDA942042E4DD58B5 + sequence * 0x2545F4914F6CDD1D

    def uniform(self, low: float = 0.0, high: float = 1.0) -> float:
        self._state = bits = (self._state + 0x9E3779B97F4A7C15) & _MASK
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & _MASK
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & _MASK
        return low + (high - low) * ((bits >> 12) + 0.5) / 2**52


# Takes an image, the image's own random generator, and which of its views is wanted.
Transform = Callable[[np.ndarray, Draws, int], np.ndarray]

_CROP_ATTEMPTS = 10
# Where the five views lie, in halves of the room that the crop leaves: left, then top.
_VIEWS = ((0, 0), (2, 0), (0, 2), (2, 2), (1, 1))


def _ratios(config: Config, key: str, default: float, most: float) -> tuple[float, float]:
    value = config.get(key, default)
    ends = value.as_schedule()
    low, high = ends[0].as_float(), ends[1].as_float()
    if len(ends) > 2 or not (0 < low <= high <= most or low == high == default):
        raise value.error(f"expected a ratio above 0 and up to {most}, or an ascending pair of them; got {value}")
    return float(np.float32(low)), float(np.float32(high))


def _number(config: Config, key: str, most: float) -> float:
    number = config.get(key, 0).as_float()
    if not 0 <= number <= most:
        raise config[key].error(f"expected a number from 0 to {most}, got {number}")
    return number


def _read_matrices(
    config: Config, key: str, shapes: Callable[[dict[str, np.ndarray]], list[np.ndarray]]
) -> list[np.ndarray]:
    """The numbers under each name in one of OpenCV's XML files, put in shape. No file gives no matrices."""
    value = config.get(key, "")
    if not (path := value.as_path()):
        return []
    try:
        nodes = ElementTree.parse(path).getroot()
        texts = {node.tag: node.findtext("data") or node.text or "" for node in nodes}
        return shapes({name: np.array(text.split(), np.float64).astype(np.float32) for name, text in texts.items()})
    except KeyError as error:
        raise value.error(f"{path} has no element {error}") from None
    except (OSError, ValueError, ElementTree.ParseError) as error:
        raise value.error(f"cannot read {path} as OpenCV's XML: {error}") from None


class Crop:
    def __init__(self, config: Config) -> None:
        self.kind = config.get("cropType", "center").as_choice(
            "center", "randomSide", "randomArea", "random", "multiView10"
        )
        size = config.get("cropSize", 0).as_schedule()
        self.width, self.height = size[0].as_int(0), size[1].as_int(0)
        # `random` and `cropRatio` are the names that older configs use.
        self.side = _ratios(config, "cropRatio" if "cropRatio" in config else "sideRatio", 0, 1)
        self.area = _ratios(config, "areaRatio", 0, 1)
        self.aspect = _ratios(config, "aspectRatio", 1, 1000)
        if self.side[0] and self.area[0] and not (self.width and self.height):
            raise config.error("give sideRatio or areaRatio, not both")
        self.jitters = config.get("jitterType", "none").as_choice("none", "uniRatio") == "uniRatio"
        self.wanders = self.kind.startswith("random")
        self.views = 10 if self.kind == "multiView10" else 1
        self.flips = self.views == 1 and config.get("hflip", self.wanders).as_bool()

    def _ratio(self, ends: tuple[float, float], random: Draws) -> float:
        return random.uniform(*ends) if self.jitters else ends[0]

    def _size(self, height: int, width: int, random: Draws) -> tuple[int, int]:
        if self.width and self.height:
            return min(self.height, height), min(self.width, width)
        for _ in range(_CROP_ATTEMPTS):
            rows, columns = height, width
            if self.side[0]:
                rows = columns = int(min(height, width) * self._ratio(self.side, random) + 0.5)
            elif self.area[0]:
                rows = columns = int(math.sqrt(height * width * self._ratio(self.area, random)) + 0.5)
            if self.aspect != (1, 1):
                area, aspect = rows * columns, self._ratio(self.aspect, random)
                rows, columns = int(math.sqrt(area * aspect)), int(math.sqrt(area / aspect))
                if random.uniform() < 0.5:
                    rows, columns = columns, rows
            if rows <= height and columns <= width:
                return max(rows, 1), max(columns, 1)
        return height, width

    def __call__(self, image: np.ndarray, random: Draws, view: int) -> np.ndarray:
        _, height, width = image.shape
        rows, columns = self._size(height, width, random)
        if self.wanders:
            left, top = int(random.uniform() * (width - columns + 1)), int(random.uniform() * (height - rows + 1))
        else:
            across, down = _VIEWS[view % 5 if self.views > 1 else 4]
            left, top = (width - columns) * across // 2, (height - rows) * down // 2
        image = image[:, top : top + rows, left : left + columns]
        flipped = view >= 5 if self.views > 1 else self.flips and random.uniform() < 0.5
        return image[:, :, ::-1] if flipped else image


class Scale:
    def __init__(self, config: Config) -> None:
        self.width = config["width"].as_int(1, MAX_PIXELS)
        self.height = config["height"].as_int(1, MAX_PIXELS // self.width)
        self.channels = int(config["channels"].as_choice("1", "3"))
        self.mode = config.get("scaleMode", "fill").as_choice("fill", "crop", "pad")
        self.pad_value = config.get("padValue", -1).as_int(-1, 255)
        self.interpolation = config.get("interpolations", "linear").as_choice(*TAPS)

    def __call__(self, image: np.ndarray, random: Draws, view: int) -> np.ndarray:
        if self.mode == "fill":
            return resize(image, self.height, self.width, self.interpolation)
        _, height, width = image.shape
        if (width * self.height < height * self.width) == (self.mode == "crop"):
            height, width = max(1, int(height * self.width / width + 0.5)), self.width
        else:
            height, width = self.height, max(1, int(width * self.height / height + 0.5))
        if height * width > MAX_PIXELS:
            raise ValueError(f"scaling it to {width} x {height} pixels goes over the limit of {MAX_PIXELS:,}")
        image = resize(image, height, width, self.interpolation)
        top, left = abs(height - self.height) // 2, abs(width - self.width) // 2
        if self.mode == "crop":
            return image[:, top : top + self.height, left : left + self.width]
        margins = (0, 0), (top, self.height - height - top), (left, self.width - width - left)
        return (
            np.pad(image, margins, "edge")
            if self.pad_value < 0
            else np.pad(image, margins, constant_values=self.pad_value)
        )


class Mean:
    def __init__(self, config: Config) -> None:
        self.path = config.get("meanFile", "").as_path()
        self.means = _read_matrices(config, "meanFile", self._planes)

    @staticmethod
    def _planes(found: dict[str, np.ndarray]) -> list[np.ndarray]:
        pixels = found["MeanImg"].reshape([int(found[name].item()) for name in ("Row", "Col", "Channel")])
        return [np.ascontiguousarray(pixels.transpose(2, 0, 1))]

    def __call__(self, image: np.ndarray, random: Draws, view: int) -> np.ndarray:
        for mean in self.means:
            if mean.shape != image.shape:
                raise ValueError(f"its shape is {image.shape}, but the mean in {self.path} has {mean.shape}")
            image = np.subtract(image, mean, order="C")
        return image


class Color:
    def __init__(self, config: Config) -> None:
        self.brightness = _number(config, "brightnessRadius", 1)
        self.contrast = _number(config, "contrastRadius", 1)
        self.saturation = _number(config, "saturationRadius", 1)

    def __call__(self, image: np.ndarray, random: Draws, view: int) -> np.ndarray:
        if self.brightness or self.contrast:
            image = image.astype(np.float32, order="C")
            shift = random.uniform(-self.brightness, self.brightness) * float(image.mean())
            image *= 1 + random.uniform(-self.contrast, self.contrast)
            image += shift
            image.clip(0, 255, out=image)
        if self.saturation and len(image) == 3:
            # With hue and value fixed, a change of saturation scales each channel's distance below the largest.
            image = image.astype(np.float32, order="C")
            value = image.max(axis=0)
            spread = np.maximum(value - image.min(axis=0), 1e-6)
            factor = np.minimum(np.abs(value) / spread, 1 + random.uniform(-self.saturation, self.saturation))
            image -= value
            image *= np.copysign(factor, value)
            image += value
        return image


class Intensity:
    """Shifts all pixels along the principal components of the data set's colours, which are given for RGB."""

    def __init__(self, config: Config) -> None:
        self.deviation = _number(config, "intensityStdDev", 1000)
        self.axes = _read_matrices(
            config, "intensityFile", lambda found: [found["EigVec"].reshape(3, 3) * found["EigVal"].reshape(3)]
        )

    def __call__(self, image: np.ndarray, random: Draws, view: int) -> np.ndarray:
        if not self.axes or not self.deviation:
            return image
        shifts = self.axes[0] @ np.array(
            [NormalDist(0, self.deviation).inv_cdf(random.uniform()) for _ in range(3)], np.float32
        )
        return np.add(image, shifts[len(image) - 1 :: -1, None, None], order="C").clip(0, 255)


TRANSFORMS: dict[str, Callable[[Config], Transform]] = {
    kind.__name__: kind for kind in (Crop, Scale, Mean, Color, Intensity)
}
