"""Deserializers for images, which are decoded and transformed a minibatch at a time, ahead of their use."""

import os
from collections.abc import Mapping, Sequence
from itertools import count
from math import prod
from typing import Any, NamedTuple

import numpy as np

from cntkpy._formats.config import Config
from cntkpy._formats.images.decoding import decode
from cntkpy._formats.images.lists import Base64Images, ImageFiles, ImageList
from cntkpy._formats.images.transforms import TRANSFORMS, Crop, Draws, Scale
from cntkpy._runtime.samples import MAX_SPARSE_WIDTH, Samples
from cntkpy.io.configured import ConfiguredDeserializer, Opener, input_blocks, key_array, one_hot, stream_of
from cntkpy.io.corpus import Corpus, ReadOptions
from cntkpy.io.prefetch import Task

# Decoding a small image is mostly Python's overhead. Threads do not help with that, but keeping the result does.
SMALL_IMAGE_BYTES = 3 * 64 * 64
MAX_KEPT_BYTES = 2**28
IMAGES_IN_TASK = 4


class Pipeline:
    """From an entry of a list to a sample. It is safe to use from several threads."""

    def __init__(self, images: ImageList, steps: Sequence[tuple[str, Config]], gray: bool, seed: int) -> None:
        self.images, self._seed = images, seed
        self._transforms = [TRANSFORMS[kind](block) for kind, block in steps if kind in TRANSFORMS]
        self._channels_first = any(kind == "Transpose" for kind, _ in steps)
        self._scales = [each for each in self._transforms if isinstance(each, Scale)]
        self._gray = gray or any(each.channels == 1 for each in self._scales)
        self.views = max((each.views for each in self._transforms if isinstance(each, Crop)), default=1)
        self._kept: dict[int, np.ndarray] = {}
        self._room = MAX_KEPT_BYTES
        self.has_large_images = False

    def _decoded(self, index: int) -> np.ndarray:
        image = self._kept.get(index)
        if image is None:
            image = decode(self.images.read(index), self._gray)
            if image.nbytes > SMALL_IMAGE_BYTES:
                self.has_large_images = True
            elif self._room > 0:
                # An array costs some hundred bytes beyond its pixels.
                self._room -= image.nbytes + 256
                self._kept[index] = image = image.copy()
        return image

    def _transformed(self, image: np.ndarray, random: Draws, view: int, first: int = 0) -> np.ndarray:
        for transform in self._transforms[first:]:
            image = transform(image, random, view)
        return image if self._channels_first else image.transpose(1, 2, 0)

    def sample_shape(self) -> tuple[int, ...]:
        """That of the last scaling, as later crops leave it; without one, that of the first image."""
        try:
            if not self._scales:
                return self._transformed(self._decoded(0), Draws(0), 0).shape
            scale = self._scales[-1]
            image = np.zeros((1 if self._gray else 3, scale.height, scale.width), np.uint8)
            for transform in self._transforms[self._transforms.index(scale) :]:
                image = transform(image, Draws(0), 0) if isinstance(transform, Crop) else image
            return self._transformed(image, Draws(0), 0, len(self._transforms)).shape
        except (OSError, ValueError) as error:
            raise self.images.error(0, error) from None

    def fill(self, rows: np.ndarray, sequences: list[int], position: int) -> dict[int, str]:
        """Write the samples to `rows`. Returns the faults by position."""
        faults, last, image = {}, -1, rows
        for row, sequence, place in zip(rows, sequences, count(position)):
            index, view = divmod(sequence, self.views)
            try:
                if index != last:
                    image, last = self._decoded(index), index
                sample = self._transformed(image, Draws(self._seed, place, sequence), view)
                if sample.shape != row.shape:
                    raise ValueError(
                        f"it comes out with shape {sample.shape}, not {row.shape}; scale it after any crop"
                    )
                row[...] = sample
            except (OSError, ValueError) as error:
                faults[place] = str(self.images.error(index, error))
        return faults


class _Work(NamedTuple):
    sequences: list[int]
    position: int
    rows: np.ndarray
    tasks: list[Task[dict[int, str]]]


class ImageCorpus(Corpus):
    """Each image, or each of its views, is a sequence and a chunk of its own."""

    def __init__(
        self,
        kind: type[ImageList],
        config: Config,
        blocks: Mapping[str, Config],
        steps: Sequence[tuple[str, Config]],
        options: ReadOptions,
        sparse_labels: bool = True,
    ) -> None:
        """`blocks` holds the image stream's block, then the label stream's if there is one."""
        (name, block), *labelled = blocks.items()
        labels = [
            stream_of(label, each, options, each["labelDim"].as_int(1, MAX_SPARSE_WIDTH), sparse_labels)
            for label, each in labelled
        ]
        self._images = kind(config["file"].as_path(), labels[0].dim if labels else None)
        self._pipeline = Pipeline(self._images, steps, config.get("grayscale", False).as_bool(), options.seed)
        self._options, self._charged, self._coming = options, set[int](), list[_Work]()
        self.is_lazy, self.may_drop = options.prefetch, options.errors.allowed > 0
        total = len(self._images.keys) * self._pipeline.views
        streams = [stream_of(name, block, options, self._pipeline.sample_shape(), False), *labels]
        super().__init__(self._images.path, streams, np.broadcast_to(np.uint32(1), total), np.arange(total + 1))

    def keys(self) -> np.ndarray:
        keys = self._images.keys
        numeric = not self._options.text_keys and all(
            key.isdecimal() and len(key) <= 20 and int(key) < 2**64 for key in keys
        )
        return np.repeat(
            np.array(list(map(int, keys)), np.uint64) if numeric else key_array(self.name, keys), self._pipeline.views
        )

    def _start(self, sequences: list[int], position: int, in_background: bool) -> _Work:
        stream, pipeline = self.streams[0], self._pipeline
        rows = np.empty((len(sequences), *stream.sample_shape), stream.dtype)
        size = max(IMAGES_IN_TASK, pipeline.views) if pipeline.has_large_images else len(sequences)
        starts = range(0, len(sequences), size) if in_background else ()
        tasks = [Task(pipeline.fill, rows[at : at + size], sequences[at : at + size], position + at) for at in starts]
        return _Work(sequences, position, rows, tasks)

    def anticipate(self, sequences: np.ndarray, position: int) -> None:
        self._coming = [self._start(sequences.tolist(), position, True)]

    def read(self, sequences: np.ndarray, spans: np.ndarray | None, position: int) -> list[Samples]:
        wanted = sequences.tolist()
        work = self._coming.pop() if self._coming else None
        if work is None or work[:2] != (wanted, position):
            work = self._start(wanted, position, self.is_lazy and self._pipeline.has_large_images)
        faults = {} if work.tasks else self._pipeline.fill(work.rows, wanted, position)
        # The threads work from the front, so from the back this one finds tasks that it need not wait for.
        for task in reversed(work.tasks):
            faults |= task.result()
        rows, lengths, indices = work.rows, np.ones(len(wanted), np.int64), sequences // self._pipeline.views
        if faults:
            fresh = {int(indices[place - position]): faults[place] for place in sorted(faults)}
            self._options.errors.spend([fault for index, fault in fresh.items() if index not in self._charged])
            self._charged.update(fresh)
            lengths[np.array(list(faults)) - position] = 0
            rows, indices = rows[lengths > 0], indices[lengths > 0]
        labels = [one_hot(stream, self._images.labels[indices], lengths.copy()) for stream in self.streams[1:]]
        return [Samples(rows, rows.shape[1:], lengths), *labels]


def split_streams(config: Config, blocks: Mapping[str, Config]) -> dict[str, Config]:
    """The image stream's block, then the label stream's, which is the one with a ``labelDim``."""
    labels = {name: block for name, block in blocks.items() if block.has_own("labelDim")}
    if len(blocks) - len(labels) != 1 or len(labels) > 1:
        raise config.error(f"expected one image stream and at most one with a labelDim, got {list(blocks)}")
    return {name: block for name, block in blocks.items() if name not in labels} | labels


def _opener(kind: type[ImageList]) -> Opener:
    def open_images(config: Config, options: ReadOptions) -> Corpus:
        blocks = split_streams(config, input_blocks(config))
        transforms = next(iter(blocks.values())).get("transforms", []).as_blocks()
        steps = [(block["type"].as_choice(*TRANSFORMS, "Transpose", "Cast"), block) for block in transforms]
        return ImageCorpus(kind, config, blocks, steps, options)

    return open_images


open_image_files = _opener(ImageFiles)
open_base64_images = _opener(Base64Images)


class _ImageDeserializer(ConfiguredDeserializer):
    def __init__(self, opener: Opener, kind: str, filename: str | os.PathLike[str], streams: Mapping[str, Any]) -> None:
        super().__init__(opener)
        self.update(type=kind, file=os.fspath(filename), input={})
        fields = sorted(str(definition.get("stream_alias")) for definition in streams.values())
        if fields not in (["image"], ["image", "label"]):
            raise ValueError(f"{kind} takes a stream with field='image' and one with field='label', not {fields}")
        for name, definition in streams.items():
            if definition["stream_alias"] == "image":
                self["input"][name] = {"transforms": [*definition.get("transforms", ()), {"type": "Transpose"}]}
            elif "dim" not in definition:
                raise ValueError(f"{kind}: stream {name!r} needs shape=, the number of classes")
            else:
                dim = definition["dim"]
                self["input"][name] = {"labelDim": prod(dim) if isinstance(dim, tuple) else dim}


class ImageDeserializer(_ImageDeserializer):
    """Reads the images named in a map file, whose lines are ``[key] path class``, separated by tabs.

    Samples have shape (channels, height, width), in the order blue, green, red, from 0 to 255. Labels are one-hot.

    >>> steps = [C.io.transforms.crop("randomside", side_ratio=0.8), C.io.transforms.scale(32, 32, 3)]
    >>> streams = C.io.StreamDefs(x=C.io.StreamDef("image", transforms=steps), y=C.io.StreamDef("label", shape=10))
    >>> deserializer = C.io.ImageDeserializer("train_map.txt", streams)
    """

    def __init__(self, filename: str | os.PathLike[str], streams: Mapping[str, Any]) -> None:
        super().__init__(open_image_files, "ImageDeserializer", filename, streams)


class Base64ImageDeserializer(_ImageDeserializer):
    """Like `ImageDeserializer`, for a file whose lines are ``[key] class image``, the image in base64.

    >>> deserializer = C.io.Base64ImageDeserializer("train.txt", C.io.StreamDefs(x=C.io.StreamDef("image")))
    """

    def __init__(self, filename: str | os.PathLike[str], streams: Mapping[str, Any]) -> None:
        super().__init__(open_base64_images, "Base64ImageDeserializer", filename, streams)
