"""Minibatch sources over generated files, whose streams are x and y."""

import numpy as np

from workloads import cntk_api, peak_megabytes

# The dimensions of x and y, and whether they are sparse.
KINDS = {
    "pixels": (784, 10, False),
    "decimals": (100, 10, False),
    "points": (2, 2, False),
    "sentences": (10000, 129, True),
}
WINDOW_CHUNKS, WINDOW_CHUNK_BYTES = 8, 4 << 20


def _sequences(kind, random):
    """Endless sequences as lists of lines. Four in five pixels are 0, as in MNIST."""
    dim, classes, _ = KINDS[kind]
    while True:
        if kind == "sentences":
            pairs = random.randint((dim, classes), size=(random.randint(3, 25), 2))
            yield [f"|x {word}:1 |y {slot}:1\n" for word, slot in pairs.tolist()]
            continue
        values = random.randint(256, size=dim) * (random.rand(dim) < 0.2) if kind == "pixels" else random.randn(dim)
        label = np.arange(classes) == random.randint(classes)
        yield ["|y {} |x {}\n".format(*(" ".join(f"{value:g}" for value in each.tolist()) for each in (label, values)))]


def write_text(path, kind, megabytes):
    """Two megabytes of distinct sequences, repeated: generating them takes far longer than reading them."""
    lines, size = [], 0
    for key, sequence in enumerate(_sequences(kind, np.random.RandomState(0))):
        lines.append("".join(f"{key} {line}" if kind == "sentences" else line for line in sequence))
        size += len(lines[-1])
        if size >= 2e6:
            break
    with open(path, "w") as file:
        file.writelines(["".join(lines)] * (megabytes // 2))


def deserializer(io, path, kind):
    if path.endswith(".cbf"):
        return io.CBFDeserializer(path)
    x, y, is_sparse = KINDS[kind]
    return io.CTFDeserializer(path, io.StreamDefs(x=io.StreamDef("x", x, is_sparse), y=io.StreamDef("y", y, is_sparse)))


def first_sweep(peer, path, kind, small_window=False):
    """From opening the file to the end of its first shuffled sweep."""
    io = cntk_api(peer).io

    def sweep():
        reader, settings = deserializer(io, path, kind), {}
        if small_window:
            reader["chunkSizeInBytes"], settings["randomization_window_in_chunks"] = WINDOW_CHUNK_BYTES, WINDOW_CHUNKS
        source = io.MinibatchSource(reader, max_sweeps=1, **settings)
        while source.next_minibatch(1024):
            pass

    return sweep


def peak_growth(peer, path, kind):
    """The megabytes by which a sweep with the small window raises this process's peak memory. Linux only."""
    sweep = first_sweep(peer, path, kind, True)
    before = peak_megabytes()
    sweep()
    return peak_megabytes() - before


def minibatch(peer, path, kind, size, truncation_length=0):
    """One call on data that is already loaded, as a training loop makes it."""
    io = cntk_api(peer).io
    source = io.MinibatchSource(deserializer(io, path, kind), truncation_length=truncation_length)
    input_map = dict(source.streams)
    source.next_minibatch(size, input_map)
    return lambda: source.next_minibatch(size, input_map)


def from_data(peer, size):
    data = {name: np.ones((10000, dim), np.float32) for name, dim in (("x", 100), ("y", 10))}
    source = cntk_api(peer).io.MinibatchSourceFromData(data)
    return lambda: source.next_minibatch(size)


def user_deserializer(peer):
    """A shuffled sweep of 20 chunks of 500 sequences, in minibatches of 70."""
    io = cntk_api(peer).io
    chunk = {"x": [np.ones((1 + number % 9, 20), np.float32) for number in range(500)]}

    class Chunks(io.UserDeserializer):
        def stream_infos(self):
            return [io.StreamInformation("x", 0, "dense", np.float32, (20,))]

        def num_chunks(self):
            return 20

        def get_chunk(self, chunk_id):
            return chunk

    def sweep():
        source = io.MinibatchSource(Chunks(), max_sweeps=1, randomization_window_in_chunks=5)
        while source.next_minibatch(70):
            pass

    return sweep
