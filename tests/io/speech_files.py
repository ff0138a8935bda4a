"""Writers for the speech formats, independent of the readers."""

import struct
from itertools import pairwise
from pathlib import Path

import numpy as np


def htk_bytes(frames, order=">", kind=9):
    frames = np.asarray(frames, order + "f4")
    return struct.pack(order + "iiHH", len(frames), 100000, 4 * frames.shape[1], kind) + frames.tobytes()


def compressed_htk_bytes(stored, scale, bias):
    header = struct.pack(">iiHH", len(stored) + 4, 100000, 2 * len(scale), 6 | 0x400)
    return header + np.array([scale, bias], ">f4").tobytes() + np.array(stored, ">i2").tobytes()


def binary_mlf_bytes(utterances, version):
    data = b"MLF" + struct.pack("<h", version)
    for key, segments in utterances.items():
        data += struct.pack("<I", int(key)) if version == 1 else struct.pack("<H", len(key)) + key.encode()
        data += struct.pack("<IH", sum(frames for _, frames in segments), len(segments))
        data += np.array(segments, "<u2").tobytes()
    return data


def write_corpus(lengths, dim=2):
    """In the working directory. Frame f holds f, -f, f...; its state is (f // 2) % 3, and utterance u has key u."""
    ends = np.cumsum(lengths).tolist()
    frames = np.arange(ends[-1], dtype=np.float32)[:, None] * (-1) ** np.arange(dim)
    Path("all.htk").write_bytes(htk_bytes(frames))
    Path("states").write_text("a\nb\nc\n")
    scp, mlf = [], []
    for number, (end, length) in enumerate(zip(ends, lengths, strict=True)):
        first = end - length
        scp.append(f"{number}.mfc=all.htk[{first},{end - 1}]\n")
        cuts = sorted({first, end, *range(first + first % 2, end, 2)})
        segments = [f"{a - first} {b - first} {'abc'[a // 2 % 3]}\n" for a, b in pairwise(cuts)]
        mlf.append(f'"*/{number}.lab"\n{"".join(segments)}.\n')
    Path("all.scp").write_text("".join(scp))
    Path("all.mlf").write_text("#!MLF!#\n" + "".join(reversed(mlf)))
    return frames.astype(np.float32)


def lattice_bytes(version, nodes, edges, pause=0, acoustic=True):
    """Edges are (start, end, acoustic score, language score, [(unit, frames)]). Version 2 implies a last `pause`."""
    edge_data, tokens, runs = b"", [], {}
    for start, end, acoustic_score, language_score, alignment in edges:
        implied = version == 2 and len(alignment) > 1 and alignment[-1][0] == pause
        words = [struct.pack("<I", unit | frames << 19) for unit, frames in alignment[: len(alignment) - implied]]
        if version == 1:
            edge_data += struct.pack("<Qff", start | end << 20 | len(tokens) << 40, acoustic_score, language_score)
            tokens += words
            continue
        words[-1:] = [word[:3] + bytes([word[3] | 0x80]) for word in words[-1:]]
        scores = [struct.pack("<f", score) for score in (acoustic_score, language_score)[not acoustic :]]
        run = (*scores, *words)
        if run not in runs:
            runs[run] = len(tokens) + len(scores)
            tokens += run
        edge_data += struct.pack("<Q", start | end << 20 | implied << 39 | runs[run] << 40)
    tags = (b"NODE", b"EDGE", b"ALIG") if version == 1 else (b"NODS", b"EDGS", b"ALNS")
    data = b"LAT " + struct.pack(
        "<iIIffdII", version, len(nodes), len(edges), 14, -2, 0.01, nodes[-1], pause | acoustic << 31
    )
    parts = (len(nodes), np.array(nodes, "<u2").tobytes()), (len(edges), edge_data), (len(tokens), b"".join(tokens))
    for tag, (count, content) in zip(tags, parts, strict=True):
        data += tag + struct.pack("<i", count) + content
    return data + b"END "
