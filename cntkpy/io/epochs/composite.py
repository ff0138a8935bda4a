"""The readers that are a list of deserializers: text, binary, images, and any combination."""

from collections.abc import Callable

from cntkpy._formats.config import Config
from cntkpy._formats.images.lists import ImageFiles
from cntkpy.io import htk, images
from cntkpy.io.cbf import CBFDeserializer
from cntkpy.io.configured import ConfiguredDeserializer, Opener, input_blocks
from cntkpy.io.corpus import DEFAULT_CHUNK_BYTES, UNLIMITED, Corpus, Deserializer, ReadOptions
from cntkpy.io.ctf import CTFDeserializer
from cntkpy.io.epochs.timed import TimedReader, shuffling_of
from cntkpy.io.streams import StreamDef

WINDOW_BYTES = 4 << 30


def _chunk_bytes(config: Config) -> int:
    return config.get("chunkSizeInBytes", DEFAULT_CHUNK_BYTES).as_int(1)


def _default_window(config: Config) -> int:
    """In chunks."""
    if "randomizationWindow" not in config and config.get("sampleBasedRandomizationWindow", False).as_bool():
        raise config.error("sampleBasedRandomizationWindow needs a randomizationWindow")
    return max(WINDOW_BYTES // _chunk_bytes(config), 1)


def _text(config: Config) -> Deserializer:
    streams = {
        name: StreamDef(
            str(block.get("alias", name)),
            block["dim"].as_int(1),
            block["format"].as_choice("dense", "sparse") == "sparse",
            defines_mb_size=block.get("definesMBSize", False).as_bool(),
        )
        for name, block in input_blocks(config).items()
    }
    deserializer = CTFDeserializer(config["file"].as_path(), streams)
    deserializer["chunkSizeInBytes"] = _chunk_bytes(config)
    deserializer["maxErrors"] = config.get("maxErrors", 0).as_int(0)
    for key in "skipSequenceIds", "keepDataInMemory":
        deserializer[key] = config.get(key, False).as_bool()
    return deserializer


def _binary(config: Config) -> Deserializer:
    streams = {
        name: StreamDef(str(block.get("alias", name))) for name, block in config.get("input", {}).as_block().blocks()
    }
    deserializer = CBFDeserializer(config["file"].as_path(), streams)
    deserializer["keepDataInMemory"] = config.get("keepDataInMemory", False).as_bool()
    return deserializer


def _opened_by(opener: Opener, has_text_keys: bool) -> Callable[[Config], Deserializer]:
    return lambda config: ConfiguredDeserializer(opener, config, has_text_keys)


_DESERIALIZERS = {
    "CNTKTextFormatDeserializer": _text,
    "CNTKBinaryFormatDeserializer": _binary,
    "HTKFeatureDeserializer": _opened_by(htk.open_features, True),
    "HTKMLFDeserializer": _opened_by(htk.open_labels, True),
    "HTKMLFBinaryDeserializer": _opened_by(htk.open_binary_labels, True),
    "LatticeDeserializer": _opened_by(htk.open_lattices, True),
    "ImageDeserializer": _opened_by(images.open_image_files, False),
    "Base64ImageDeserializer": _opened_by(images.open_base64_images, False),
}


class CNTKTextFormatReader(TimedReader):
    def __init__(self, config: Config) -> None:
        super().__init__(config, [_text(config)], shuffling_of(config, _default_window(config), False), together=True)


class CNTKBinaryReader(TimedReader):
    def __init__(self, config: Config) -> None:
        super().__init__(config, [_binary(config)], shuffling_of(config, _default_window(config), False), together=True)


class CompositeDataReader(TimedReader):
    """From Python, ``deserializers`` may also list deserializer objects."""

    def __init__(self, config: Config) -> None:
        if config.get("truncated", False).as_bool():
            config["truncationLength"].as_int(1)
        listed = config["deserializers"]
        items = listed.as_array() if isinstance(listed.as_object(), list | tuple) else []
        deserializers = [item.as_object() for item in items if isinstance(item.as_object(), Deserializer)]
        if not deserializers:
            blocks = listed.as_blocks()
            kinds = [block["type"].as_choice(*_DESERIALIZERS) for block in blocks]
            deserializers = [_DESERIALIZERS[kind](block) for kind, block in zip(kinds, blocks, strict=True)]
        elif len(deserializers) == len(items):
            kinds = [type(each).__name__ for each in deserializers]
        else:
            raise listed.error("expected either blocks or deserializer objects, not both")
        window, in_samples = UNLIMITED, True
        if kinds == ["ImageDeserializer"]:
            window = 1
        elif any(isinstance(each, CTFDeserializer) for each in deserializers) and "randomizationWindow" not in config:
            window, in_samples = _default_window(config), False
        together = not config.get("localTimeline", True).as_bool()
        super().__init__(config, deserializers, shuffling_of(config, window, in_samples), together=together)


def _open_image_reader(config: Config, options: ReadOptions) -> Corpus:
    blocks = {name: block for name, block in config.blocks() if block.has_own("width") or block.has_own("labelDim")}
    blocks = images.split_streams(config, blocks)
    block = next(iter(blocks.values()))
    steps = [(kind, block) for kind in ("Crop", "Scale", "Color", "Intensity", "Mean")]
    if block.get("mbFormat", "nchw").as_choice("nchw", "cudnn", "nhwc", "legacy") in ("nchw", "cudnn"):
        steps.append(("Transpose", block))
    return images.ImageCorpus(ImageFiles, config, blocks, steps, options, sparse_labels=False)


class ImageReader(TimedReader):
    def __init__(self, config: Config) -> None:
        super().__init__(config, [ConfiguredDeserializer(_open_image_reader, config)], shuffling_of(config, 1))
