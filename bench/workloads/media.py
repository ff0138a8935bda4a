"""Sweeps over generated speech and image files, from building the source to its end."""

import os
import random
import struct

import numpy as np

from workloads import IDIOM, UnavailableError, cntk_api

FRAME_DIM, STATES, CLASSES, IMAGE_BATCH, SIDE_RATIO = 40, 2000, 10, 64, 0.8
SPEECH_MODES = {
    "frames": (256, {"frame_mode": True}),
    "utterances": (4096, {}),
    "truncated utterances": (640, {"truncation_length": 20}),
}


def write_speech(folder, utterances):
    """Utterances of 1 to 7 seconds in one archive, labelled in segments of four frames."""
    generator = np.random.RandomState(0)
    lengths = (4 * generator.randint(25, 175, utterances)).tolist()
    header = struct.pack(">iiHH", sum(lengths), 100000, 4 * FRAME_DIM, 9)
    (folder / "all.htk").write_bytes(header + generator.rand(sum(lengths), FRAME_DIM).astype(">f4").tobytes())
    (folder / "states").write_text("".join(f"s{state}\n" for state in range(STATES)))
    with open(folder / "all.scp", "w") as scp, open(folder / "all.mlf", "w") as mlf:
        mlf.write("#!MLF!#\n")
        first = 0
        for number, length in enumerate(lengths):
            scp.write(f"u{number}.mfc=.../all.htk[{first},{first + length - 1}]\n")
            states = generator.randint(STATES, size=length // 4).tolist()
            lines = [f"{at * 400000} {(at + 1) * 400000} s{state} -12.345678\n" for at, state in enumerate(states)]
            mlf.writelines([f'"u{number}.lab"\n', *lines, ".\n"])
            first += length


def write_images(folder, count, height, width, extension):
    """Smooth colours under some noise, which compress about as photographs do."""
    from PIL import Image

    generator = np.random.RandomState(0)
    with open(folder / "map.txt", "w") as listing:
        for number in range(count):
            coarse = Image.fromarray(generator.randint(200, size=(height // 8, width // 8, 3), dtype=np.uint8))
            pixels = np.array(coarse.resize((width, height))) + generator.randint(
                20, size=(height, width, 3), dtype="u1"
            )
            Image.fromarray(pixels).save(folder / f"{number}.{extension}", quality=90)
            listing.write(f"{folder / str(number)}.{extension}\t{number % CLASSES}\n")


def _sweeps(io, deserializers, size, **settings):
    def run():
        source = io.MinibatchSource(deserializers, trace_level=0, **settings)
        while source.next_minibatch(size):
            pass

    return run


def speech(peer, folder, mode):
    io, (size, settings) = cntk_api(peer).io, SPEECH_MODES[mode]
    features = io.StreamDef(shape=FRAME_DIM, context=(5, 5), scp=os.path.join(folder, "all.scp"))
    labels = io.StreamDef(shape=STATES, mlf=os.path.join(folder, "all.mlf"))
    deserializers = [
        io.HTKFeatureDeserializer(io.StreamDefs(x=features)),
        io.HTKMLFDeserializer(os.path.join(folder, "states"), io.StreamDefs(y=labels)),
    ]
    return _sweeps(io, deserializers, size, max_sweeps=1, **settings)


def images(peer, folder, side, sweeps):
    if peer == "torch":
        return torch_images(folder, side, sweeps, os.cpu_count() if "workers" in IDIOM else 0)
    io, transforms = cntk_api(peer).io, cntk_api(peer + ".io.transforms")
    steps = [transforms.crop("randomside", side_ratio=SIDE_RATIO), transforms.scale(side, side, 3)]
    streams = io.StreamDefs(x=io.StreamDef("image", transforms=steps), y=io.StreamDef("label", shape=CLASSES))
    reader = io.ImageDeserializer(os.path.join(folder, "map.txt"), streams)
    try:
        io.MinibatchSource(reader)
    except RuntimeError as error:
        # The original's image plug-in needs the image libraries of Ubuntu 16.04.
        if "Plugin not found" in str(error):
            raise UnavailableError from None
        raise
    return _sweeps(io, reader, IMAGE_BATCH, max_sweeps=sweeps)


def torch_images(folder, side, sweeps, workers):
    """The same crop, mirror and resize by Pillow, in a DataLoader."""
    import torch
    from PIL import Image

    class Images(torch.utils.data.Dataset):
        def __init__(self):
            with open(os.path.join(folder, "map.txt")) as listing:
                self.entries = [line.split("\t") for line in listing]

        def __len__(self):
            return len(self.entries)

        def __getitem__(self, index):
            path, label = self.entries[index]
            image = Image.open(path)
            cut = round(min(image.size) * SIDE_RATIO)
            left, top = (random.randint(0, size - cut) for size in image.size)
            image = image.resize((side, side), Image.Resampling.BILINEAR, (left, top, left + cut, top + cut))
            planes = np.asarray(image)[:, :: random.choice((1, -1))].transpose(2, 0, 1)
            return torch.from_numpy(planes.astype(np.float32, order="C")), int(label)

    def run():
        settings = {"persistent_workers": True, "multiprocessing_context": "fork"} if workers else {}
        loader = torch.utils.data.DataLoader(Images(), IMAGE_BATCH, shuffle=True, num_workers=workers, **settings)
        for _ in range(sweeps):
            for _ in loader:
                pass

    return run
