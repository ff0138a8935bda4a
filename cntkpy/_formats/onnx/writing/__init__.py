"""From the IR to ONNX.

A node is a tensor [*shape], [batch, *shape] or, for sequences, [batch, steps, *shape]. Steps past a sequence's end
hold anything, so whatever looks across steps masks them first. A loop is a Scan, whose body sees [batch, *shape].
"""
