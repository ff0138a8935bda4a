"""Short ways to write data and read it back."""

import numpy as np
import scipy.sparse as sp

from cntkpy import io


def dense(dim, **more):
    return io.StreamDef(shape=dim, **more)


def sparse(dim, **more):
    return io.StreamDef(shape=dim, is_sparse=True, **more)


def text_file(folder, content, streams=None, name="data.ctf", **settings):
    """A deserializer of this text; by default, of one dense number called x."""
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    deserializer = io.CTFDeserializer(path, streams or {"x": dense(1)})
    deserializer.update(settings)
    return deserializer


def counting_file(folder, lengths, **settings):
    """Sequences of these lengths, whose samples count up from 0. Each line has 16 bytes."""
    keys = np.repeat(np.arange(len(lengths)), lengths)
    return text_file(folder, "".join(f"{key:05} |x {value:06}\n" for value, key in enumerate(keys)), **settings)


def sequences_of(data):
    return [(each.toarray() if sp.issparse(each) else each).tolist() for each in data.as_sequences()]


def read_all(deserializers, **settings):
    """One sweep in file order: for each stream's name, its sequences as nested lists."""
    source = io.MinibatchSource(deserializers, **{"randomize": False, "max_sweeps": 1} | settings)
    found = {name: [] for name in source.streams}
    while minibatch := source.next_minibatch(1000):
        for info, data in minibatch.items():
            found[info.name] += sequences_of(data)
    return found


def numbers(minibatch):
    """The samples of the first stream, as whole numbers."""
    return [int(x) for data in list(minibatch.values())[:1] for each in sequences_of(data) for x in np.ravel(each)]


def drain(source, size, workers=1, rank=0):
    """The numbers of each minibatch that is left."""
    return [numbers(each) for each in iter(lambda: source.get_next_minibatch(0, size, workers, rank), {})]


def flat(lists):
    return [each for inner in lists for each in inner]
