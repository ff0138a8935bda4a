"""Transforms for image streams, applied in the order listed. Each is a dictionary with CNTK's config keys."""

import os
from typing import Any

import numpy as np

_Range = float | tuple[float, float]


def _pair(name: str, value: Any) -> str:
    ends = np.ravel(value)
    if len(ends) not in (1, 2) or ends.dtype.kind not in "fiu":
        raise ValueError(f"crop: {name} must be a number or a pair of numbers, not {value!r}")
    return f"{ends[0]:.9g}:{ends[-1]:.9g}"


def crop(
    crop_type: str = "center",
    crop_size: int | tuple[int, int] = 0,
    side_ratio: _Range = 0.0,
    area_ratio: _Range = 0.0,
    aspect_ratio: _Range = 1.0,
    jitter_type: str = "none",
) -> dict[str, Any]:
    """Cut a rectangle from each image.

    Args:
        crop_type: "center"; "randomside" or "randomarea", which place it at random and mirror half of the images; or
            "multiview10", which makes ten samples: the corners and the centre, plain and mirrored.
        crop_size: The side, or (width, height), in pixels. It overrides the ratios.
        side_ratio: A square's side, as a share of the image's shorter side.
        area_ratio: A square's area, as a share of the image's.
        aspect_ratio: Stretches the square to this ratio, upright or flat at random, keeping its area.
        jitter_type: "uniratio" draws each ratio given as (low, high) uniformly; "none" takes the low end.

    >>> C.io.transforms.crop("randomside", side_ratio=(0.8, 1.0), jitter_type="uniratio")["sideRatio"]
    '0.8:1'
    """
    return {
        "type": "Crop",
        "cropType": crop_type,
        "cropSize": _pair("crop_size", crop_size),
        "sideRatio": _pair("side_ratio", side_ratio),
        "areaRatio": _pair("area_ratio", area_ratio),
        "aspectRatio": _pair("aspect_ratio", aspect_ratio),
        "jitterType": jitter_type,
    }


def scale(
    width: int,
    height: int,
    channels: int,
    interpolations: str = "linear",
    scale_mode: str = "fill",
    pad_value: int = -1,
) -> dict[str, Any]:
    """Resize each image.

    Args:
        channels: 3 for blue, green and red, or 1 for gray.
        interpolations: "nearest", "linear", "cubic" or "lanczos".
        scale_mode: "fill" stretches. "crop" keeps the proportions and cuts off what overlaps; "pad" keeps them and
            fills the margins.
        pad_value: What "pad" fills with; -1 repeats the edge pixels.

    >>> C.io.transforms.scale(width=224, height=224, channels=3)["scaleMode"]
    'fill'
    """
    return {
        "type": "Scale",
        "width": width,
        "height": height,
        "channels": channels,
        "interpolations": interpolations,
        "scaleMode": scale_mode,
        "padValue": pad_value,
    }


def mean(filename: str | os.PathLike[str]) -> dict[str, Any]:
    """Subtract a mean image, stored in OpenCV's XML format with the elements Channel, Row, Col and MeanImg.

    >>> C.io.transforms.mean("mean.xml")["meanFile"]
    'mean.xml'
    """
    return {"type": "Mean", "meanFile": os.fspath(filename)}


def color(
    brightness_radius: float = 0.0, contrast_radius: float = 0.0, saturation_radius: float = 0.0
) -> dict[str, Any]:
    """Change each image's colours at random. For each radius, from 0 to 1, an x is drawn from [-radius, radius].

    Brightness adds x times the image's mean. Contrast multiplies the pixels, and saturation the saturation, by 1 + x.

    >>> C.io.transforms.color(brightness_radius=0.4)["brightnessRadius"]
    0.4
    """
    return {
        "type": "Color",
        "brightnessRadius": brightness_radius,
        "contrastRadius": contrast_radius,
        "saturationRadius": saturation_radius,
    }
