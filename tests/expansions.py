"""A fast sequence operation as the block of CNTK's primitives that model files hold."""

import cntkpy as C
from cntkpy.ops.sequence.expansions import expansion


def expanded(call):
    inner = [C.placeholder() for _ in call.operands]
    body = expansion(call, inner)
    used = [pair for pair in zip(inner, call.operands, strict=True) if pair[0] in body.arguments]
    return C.as_block(body, used, call.operation.name, call.name)
