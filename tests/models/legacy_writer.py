"""Legacy files of any version, written by hand from the description of the format."""

import struct

import numpy as np


def pack(codes, *values):
    return struct.pack("<" + codes, *values)


def text(*strings):
    return "".join(string + "\0" for string in strings).encode("utf-16-le")


def shape(*sizes):
    """Given in Python's order."""
    return pack(f"I{len(sizes)}I", len(sizes), *sizes[::-1])


def flags(*values):
    return pack(f"Q{len(values)}?", len(values), *values[::-1])


def names(*strings):
    return pack("Q", len(strings)) + text(*strings)


class LegacyFile:
    def __init__(self, version, dtype=np.float32):
        self.version, self.dtype, self.nodes = version, np.dtype(dtype), {}

    def since(self, version, data):
        return data if self.version >= version else b""

    def node(self, operation, name, *inputs, payload=b""):
        self.nodes[name] = operation, inputs, payload
        return name

    def matrix(self, values):
        values = np.asarray(values, self.dtype)
        rows = values.shape[-1]
        head = pack("Q", self.dtype.itemsize) + text("unnamed") + pack("iQQ", 0, rows, values.size // rows)
        return b"d" + text("BMAT") + head + values.tobytes() + text("EMAT")

    def parameter(self, name, values, multiplier=1):
        sizes = np.shape(values)
        if self.version >= 3:
            head = pack("f", multiplier) + shape(*sizes)
        elif len(sizes) == 2:
            head = pack("?QQ", multiplier, *sizes[::-1])
        else:
            head = pack("?QQ", multiplier, 0, 1) + shape(*sizes)
        return self.node("LearnableParameter", name, payload=head + self.matrix(values))

    def input(self, name, *sizes, operation="InputValue"):
        head = pack("QQ", np.prod(sizes) * (self.version < 3), 0) + shape(*sizes)
        return self.node(operation, name, payload=head + self.since(8, pack("I", 0)) + self.since(10, pack("f", 0)))

    def times(self, name, matrix, x, operation="Times"):
        return self.node(
            operation, name, matrix, x, payload=self.since(3, pack("Q", 1)) + self.since(12, pack("i", -1))
        )

    def delay(self, name, source, rows, initial, operation="PastValue"):
        sizes = shape(rows) if self.version >= 4 else pack("QQ", rows, 0)
        return self.node(
            operation, name, source, payload=pack("i", 1) + sizes + self.since(2, self.dtype.type(initial).tobytes())
        )

    def windows(self, kernel, maps, strides, kind=0, layout=1):
        rank = len(kernel)
        data = shape(*kernel) + shape(maps) + shape(*strides) + flags(*[True] * rank) + flags(*[False] * rank)
        data += shape(*[0] * rank) * 2 + pack("iiQ", kind, layout, 0)
        return data + self.since(9, b"\0") + self.since(20, shape(0)) + self.since(21, b"\0") + self.since(23, b"\0")

    def convolution(self, name, weights, x, kernel, maps, layout=1):
        if self.version >= 5:
            payload = self.windows(kernel, maps, (kernel[0], 1, 1), 0, layout) + b"\1" + self.since(18, shape(1, 1, 1))
        else:
            payload = pack("QQQQII?Q", kernel[2], kernel[1], 1, 1, maps, layout, False, 0)
        return self.node("Convolution", name, weights, x, payload=payload)

    def batch_normalization(self, name, *inputs, epsilon):
        if self.version >= 6:
            count = b"\0" if self.version == 19 else pack("Q", 7)
            payload = pack("?ddi", True, 0, 0, 1) + count + pack("d?", epsilon, True)
        else:
            payload = pack("ii??diQd?", 0x10004, 0x10004, True, True, 0, 1, 7, epsilon, True)
        return self.node("BatchNormalization", name, *inputs, payload=payload)

    def bytes(self, *outputs):
        precision = {2: "half", 4: "float", 8: "double"}[self.dtype.itemsize]
        nodes = sorted(self.nodes.items(), key=lambda item: item[0].lower())
        data = text("BCN") + self.since(2, text("BVersion") + pack("Q", self.version) + text("EVersion"))
        data += pack("Q", len(nodes)) + text("BNodeList")
        for name, (operation, _, payload) in nodes:
            data += self.since(7, text(precision)) + text(operation, name) + payload
        data += text("ENodeList", "BRelation")
        data += b"".join(text(name) + names(*inputs) for name, (_, inputs, _) in nodes)
        data += text("ERelation", "BRootNodes")
        criteria = "CriterionNodes" if self.version > 1 else "CriteriaNodes"
        for group in ("FeatureNodes", "LabelNodes", criteria, "EvalNodes", "OutputNodes"):
            data += text(f"B{group}") + names(*outputs * (group == "OutputNodes")) + text(f"E{group}")
        return data + text("ERootNodes", "ECN")
