import base64
import colorsys
import sys
import zipfile
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cntkpy import io
from cntkpy._formats.images.decoding import decode
from cntkpy._formats.images.resizing import resize
from cntkpy.io.transforms import color, crop, mean, scale

NOISE = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def encoded(pixels, kind="PNG", **options):
    buffer = BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(buffer, kind, **options)
    return buffer.getvalue()


def planes(pixels):
    return pixels[:, :, ::-1].transpose(2, 0, 1)


def grid(height, width):
    """Red is the column and green the row."""
    rows, columns = np.mgrid[:height, :width]
    return np.dstack([columns, rows, 0 * rows]).astype(np.uint8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def deserializer(transforms=(), name="map.txt", kind=io.ImageDeserializer):
    return kind(name, io.StreamDefs(x=io.StreamDef("image", transforms=transforms), y=io.StreamDef("label", shape=5)))


def take(source, count):
    minibatch = source.next_minibatch(count)
    return {info.name: data.data.samples.dense() for info, data in minibatch.items()}


def sweep(*deserializers, **given):
    return take(io.MinibatchSource(deserializers, randomize=False, max_sweeps=1, **given), 1000)


def source_of(pixels, *transforms, **given):
    Path("image.png").write_bytes(encoded(pixels))
    Path("map.txt").write_text("image.png\t0\n")
    return io.MinibatchSource(deserializer(transforms), **given)


def samples(pixels, *transforms, count=1):
    return take(source_of(pixels, *transforms, randomize=False), count)["x"]


def test_files_folders_and_archives():
    Path("sub").mkdir()
    Path("sub/a b.png").write_bytes(encoded(NOISE))
    with zipfile.ZipFile("sub/all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("in/c.bmp", encoded(NOISE // 2, "BMP"))
    Path("sub/map").write_bytes('\ufeff".../a b.png"\t4.0\r\n\r\nsub\\a b.png\t0 \r\n.../all.zip@/in/c.bmp\t2'.encode())
    data = sweep(deserializer(name=Path("sub/map")))
    np.testing.assert_array_equal(data["x"], [planes(NOISE), planes(NOISE), planes(NOISE // 2)])
    np.testing.assert_array_equal(data["y"], np.eye(5)[[4, 0, 2]])


def test_base64_images_join_text_by_key():
    lines = [
        f"{key}\t{n}\t{base64.b64encode(encoded(NOISE // (n + 1))).decode()}\r\n\n"
        for n, key in enumerate(["07", 2**63])
    ]
    Path("map.txt").write_bytes("".join(lines).encode("utf-8-sig"))
    Path("z.ctf").write_text(f"{2**63} |z 1\n7 |z 0\n")
    data = sweep(
        io.CTFDeserializer("z.ctf", {"z": io.StreamDef(shape=1)}), deserializer(kind=io.Base64ImageDeserializer)
    )
    np.testing.assert_array_equal(data["x"], [planes(NOISE // 2), planes(NOISE)])
    assert data["y"].argmax(axis=1).tolist() == data["z"].ravel().tolist() == [1, 0]


def test_every_kind_of_pixel_becomes_bgr():
    gray = NOISE[:, :, 0]
    palette = Image.fromarray(NOISE).quantize(64)
    for data, expected in [
        (encoded(np.dstack([NOISE, gray])), NOISE),
        (encoded(gray), np.dstack([gray] * 3)),
        (encoded(gray.astype(np.uint16) * 257), np.dstack([gray] * 3)),
        (
            encoded(palette, transparency=bytes(range(64))),
            np.array(palette.getpalette()).reshape(-1, 3)[np.array(palette)],
        ),
    ]:
        np.testing.assert_array_equal(decode(data, gray=False), planes(expected))


def test_photographs_are_turned_upright():
    exif = Image.Exif()
    exif[0x112] = 6
    upright = decode(encoded(NOISE, "JPEG", exif=exif), gray=False)
    np.testing.assert_array_equal(upright, np.rot90(decode(encoded(NOISE, "JPEG"), gray=False), -1, (1, 2)))


def test_one_channel_is_luma():
    np.testing.assert_allclose(samples(NOISE, scale(8, 6, 1))[0], [NOISE @ [0.299, 0.587, 0.114]], atol=0.51)


@pytest.mark.parametrize(
    ("interpolation", "from_opencv"),
    [
        ("nearest", [0, 1, 27, 0, 1, 27, 125, 216, 10, 247, 76, 189, 112, 80, 59]),
        ("linear", [0, 8, 51, 109, 67, 124, 172, 157, 187, 163, 198, 176, 101, 144, 74]),
        ("cubic", [0, 3, 47, 113, 54, 119, 196, 172, 209, 163, 214, 184, 93, 139, 61]),
        ("lanczos", [0, 6, 50, 110, 50, 117, 199, 176, 214, 152, 213, 173, 89, 138, 56]),
    ],
)
def test_scaling_gives_the_pixels_of_opencv(interpolation, from_opencv):
    pixels = (np.arange(20).reshape(4, 5) ** 3 % 251).astype(np.uint8)
    assert samples(pixels, scale(3, 5, 1, interpolation)).ravel().tolist() == from_opencv
    floats = resize(pixels[None].astype(np.float32), 5, 3, interpolation)
    np.testing.assert_allclose(floats.clip(0, 255).ravel(), from_opencv, atol=1)


@given(*[st.integers(1, 12)] * 4)
def test_linear_scaling_of_any_view_interpolates(height, width, new_height, new_width):
    image = np.random.default_rng(height).random((2, height, 2 * width), np.float32)[::-1, :, ::-2]
    expected = image
    for axis, size in (1, new_height), (2, new_width):
        old = expected.shape[axis]
        places = (np.arange(size) + 0.5) * old / size - 0.5
        expected = np.apply_along_axis(lambda line, at: np.interp(at, range(len(line)), line), axis, expected, places)
    np.testing.assert_allclose(resize(image, new_height, new_width, "linear"), expected, atol=1e-5)


def test_scale_modes():
    image = planes(NOISE)
    np.testing.assert_array_equal(samples(NOISE, scale(5, 6, 3, scale_mode="crop"))[0], image[:, :, 1:6])
    np.testing.assert_array_equal(samples(NOISE, scale(8, 9, 3, scale_mode="pad"))[0], image[:, [0, *range(6), 5, 5]])
    padded = samples(NOISE, scale(10, 6, 3, scale_mode="pad", pad_value=7))[0]
    np.testing.assert_array_equal(padded, np.pad(image, [(0, 0), (0, 0), (1, 1)], constant_values=7))


@pytest.mark.parametrize(
    ("given", "top", "left", "height", "width"),
    [
        ({}, 0, 0, 40, 50),
        ({"crop_size": (11, 60), "side_ratio": 0.2, "area_ratio": 0.1}, 0, 19, 40, 11),
        ({"side_ratio": (0.5, 0.9)}, 10, 15, 20, 20),
        ({"area_ratio": 0.45}, 5, 10, 30, 30),
        ({"area_ratio": 1}, 0, 0, 40, 50),
    ],
)
def test_center_crops(given, top, left, height, width):
    expected = planes(grid(40, 50))[:, top : top + height, left : left + width]
    np.testing.assert_array_equal(samples(grid(40, 50), crop(**given))[0], expected)


def test_ten_views():
    views = samples(grid(10, 12), crop("multiview10", crop_size=4), count=10)
    assert views[:5, 1:, 0, 0].tolist() == [[0, 0], [0, 8], [6, 0], [6, 8], [3, 4]]
    np.testing.assert_array_equal(views[5:], views[:5, :, :, ::-1])


def test_random_crops_cover_every_place_and_mirror_evenly():
    crops = samples(grid(5, 6), crop("randomside", crop_size=3), count=2400)
    _, counts = np.unique(crops[:, 1:, 0, :2], axis=0, return_counts=True)
    assert len(counts) == 3 * 4 * 2
    assert 65 < counts.min() <= counts.max() < 135


def test_jittered_sizes_and_aspects():
    steps = crop("randomarea", area_ratio=(0.1, 0.4), aspect_ratio=(0.5, 1), jitter_type="uniratio")
    crops = samples(grid(100, 100), steps, scale(100, 100, 3, "nearest"), count=200)
    heights, widths = np.ptp(crops[:, 1:], axis=(2, 3)).T + 1
    assert 900 < (heights * widths).min() < 1200 < 3700 < (heights * widths).max() <= 4000
    assert 0.47 < (heights / widths).min() < 0.6 < 1.7 < (heights / widths).max() < 2.1


@pytest.mark.parametrize("side", [8, 80])
def test_augmentation_depends_only_on_the_seed_and_the_position(side):
    steps = grid(side, side), crop("randomside", crop_size=4), color(0.3, 0.3, 0.3)
    whole = take(source_of(*steps, multithreaded_deserializer=False), 30)["x"]
    source = source_of(*steps)
    parts = [take(source, size)["x"] for size in (9, 9, 2)]
    restored = source_of(*steps)
    restored.restore_from_checkpoint(source.get_checkpoint_state())
    np.testing.assert_array_equal(np.concatenate([*parts, take(restored, 10)["x"]]), whole)
    assert not np.array_equal(take(source_of(*steps, randomization_seed=1), 30)["x"], whole)


def write_mean(pixels):
    sizes = "".join(
        f"<{name}>{size}</{name}>" for name, size in zip(["Row", "Col", "Channel"], pixels.shape, strict=True)
    )
    matrix = f"<rows>1</rows><cols>{pixels.size}</cols><dt>f</dt><data>{' '.join(map(str, pixels.ravel()))}</data>"
    Path("mean.xml").write_text(
        f'<opencv_storage>{sizes}<MeanImg type_id="opencv-matrix">{matrix}</MeanImg></opencv_storage>'
    )


def test_the_mean_is_stored_pixel_by_pixel():
    write_mean(NOISE[:, :, ::-1] + 0.5)
    assert np.unique(samples(NOISE, mean("mean.xml"), mean(""), count=2)).tolist() == [-0.5]


def test_brightness_and_contrast():
    pixels = NOISE // 4 + 90
    shifts = (samples(pixels, color(brightness_radius=0.3), count=300) - planes(pixels)).reshape(
        300, -1
    ) / pixels.mean()
    factors = (samples(pixels, color(contrast_radius=0.3), count=300) / planes(pixels)).reshape(300, -1) - 1
    for drawn in shifts, factors:
        assert np.ptp(drawn, axis=1).max() < 1e-5
        assert -0.3 <= drawn.min() < -0.28 < 0.28 < drawn.max() <= 0.3
    extreme = samples(NOISE, color(1, 1), count=50)
    assert (extreme.min(), extreme.max()) == (0, 255)


def test_saturation_keeps_hue_and_value():
    pixels = NOISE.copy()
    pixels[0, :3] = (200, 150, 160), (0, 0, 0), (9, 9, 9)
    before = [colorsys.rgb_to_hsv(*pixel) for pixel in pixels.reshape(-1, 3).tolist()]
    for sample in samples(pixels, color(saturation_radius=0.9), count=5):
        after = sample[::-1].reshape(3, -1).T
        ratio = colorsys.rgb_to_hsv(*after[0].tolist())[1] / before[0][1]
        assert 0.1 < ratio < 1.9
        assert ratio != pytest.approx(1)
        expected = [colorsys.hsv_to_rgb(hue, min(share * ratio, 1), value) for hue, share, value in before]
        np.testing.assert_allclose(after, expected, atol=2e-3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("good.png 1", "line 2: .*separated by tabs"),
        ("good.png\t5", "line 2: expected a class from 0 to 4, got '5'"),
        ("good.png\t1.5", "expected a class"),
        ("good.png\t-1", "expected a class"),
        ("k\tgood.png\t1", "line 2: has 3 columns, but line 1 has 2"),
        ("gone.png\t1", "line 2: gone.png: .*No such file"),
        ("map.txt\t1", "line 2: map.txt: it is not an image"),
        ("cut.png\t1", "line 2: cut.png: the image is damaged"),
        ("small.png\t1", r"small.png: .*shape \(3, 2, 8\), not \(3, 6, 8\)"),
        ("good.png.zip@/a\t1", "cannot read from the archive"),
    ],
)
def test_bad_lists_and_images(line, message):
    for name, data in [
        ("good.png", encoded(NOISE)),
        ("cut.png", encoded(NOISE)[:99]),
        ("small.png", encoded(NOISE[:2])),
    ]:
        Path(name).write_bytes(data)
    Path("good.png.zip").write_text("no")
    Path("map.txt").write_text("good.png\t0\n" + line)
    with pytest.raises(io.DataError, match=message):
        sweep(deserializer())


def test_bad_base64():
    Path("map.txt").write_text("\n1\tab?c\n")
    with pytest.raises(io.DataError, match="line 2: the image is not in base64"):
        sweep(deserializer(kind=io.Base64ImageDeserializer))


def test_max_errors_skips_an_image_and_charges_it_once():
    Path("good.png").write_bytes(encoded(NOISE))
    Path("map.txt").write_text("good.png\t0\ngone.png\t1\ngood.png\t2\n")
    source = io.MinibatchSource(deserializer(), randomize=False, max_errors=1)
    with pytest.warns(io.DataWarning, match="gone.png"):
        first = take(source, 3)
    for data in first, take(source, 3):
        assert (len(data["x"]), data["y"].argmax(axis=1).tolist()) == (2, [0, 2])


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (crop("middle"), "cropType: expected one of center"),
        (crop(side_ratio=1.5), "sideRatio: expected a ratio"),
        (crop(side_ratio=0.5, area_ratio=0.5), "not both"),
        (scale(0, 4, 3), "width: expected at least 1"),
        (scale(10**6, 10**6, 3), "height: expected at most"),
        (color(2), "brightnessRadius: expected a number from 0 to 1"),
        (mean("gone.xml"), "cannot read gone.xml"),
        (mean("mean.xml"), r"shape is \(3, 6, 8\), but the mean in mean.xml has \(3, 2, 8\)"),
    ],
)
def test_bad_transforms(transform, message):
    write_mean(NOISE[:2])
    with pytest.raises(ValueError, match=message):
        samples(NOISE, transform)


def test_without_pillow_the_error_names_the_extra(monkeypatch):
    source = source_of(NOISE, scale(2, 2, 3))
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(ImportError, match=r"cntkpy\[images\]"):
        source.next_minibatch(1)
