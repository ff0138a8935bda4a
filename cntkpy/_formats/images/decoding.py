"""Encoded images, decoded by Pillow into the planes that OpenCV gave CNTK."""

import io

import numpy as np

MAX_PIXELS = 2**27

# Pillow knows more formats, but opens some of them by running other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "GIF", "TIFF", "WEBP", "JPEG2000")


def decode(data: bytes, gray: bool) -> np.ndarray:
    """Bytes of shape (channels, height, width): one gray plane, or blue, green and red. Alpha is dropped."""
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise ImportError("reading images needs Pillow: pip install 'cntkpy[images]'") from None
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise ValueError(f"{image.width} x {image.height} pixels are over the limit of {MAX_PIXELS:,}")
        if gray:
            image.draft("L", None)
        if image.format in ("JPEG", "MPO") and "exif" in image.info:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):
            image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
        mode = "L" if gray else "RGB"
        if image.mode != mode:
            image.info.pop("transparency", None)
            image = image.convert(mode)
        pixels = np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, -1)
    except Image.UnidentifiedImageError:
        raise ValueError(f"it is not an image in one of the formats {', '.join(_FORMATS)}") from None
    except (OSError, SyntaxError, EOFError, TypeError, Image.DecompressionBombError) as error:
        raise ValueError(f"the image is damaged: {error}") from None
    return pixels.transpose(2, 0, 1)[::-1]
