"""The passes of batch normalisation, over lines of channels."""

from cntkpy._core.cuda.kernels.patterns import column_sums, each_pack, pack_size
from cntkpy._core.cuda.recipes import Action, Call, recipe

# Moments are summed about the first line, which is near enough to the mean that little cancels.
_ADD_MOMENTS = """
real offset = image[line * columns + column] - image[column];
sums[0] += offset, sums[1] += offset * offset;
"""
_FINISH_MOMENTS = """
result[column] = lines ? real(sums[0] / lines + image[column]) : zero;
result[columns + column] = lines ? real(larger(sums[1] - sums[0] * sums[0] / lines, 0.0) / lines) : zero;
"""
_ADD_PRODUCTS = """
real value = u[line * columns + column];
sums[0] += value, sums[1] += value * (image[line * columns + column] - centre[column]);
"""
_FINISH_PRODUCTS = "result[column] = real(sums[0]), result[columns + column] = real(sums[1]);"

_SCALE = """
Index channel = at % CHANNELS;
Pack value = load(x + at), middle = load(centre + channel);
Pack scale = load(factor + channel), shift = load(offset + channel);
IN_PACK(k) value.at[k] = (value.at[k] - middle.at[k]) * scale.at[k] + shift.at[k];
if constexpr (INPUTS > 4) {
    Pack term = load(addend + at);
    if constexpr (INPUTS > 5) {
        scale = load(weight + channel);
        IN_PACK(k) term.at[k] *= scale.at[k];
    }
    IN_PACK(k) value.at[k] += term.at[k];
}
IN_PACK(k) value.at[k] = RECTIFIED && value.at[k] < 0 ? zero : value.at[k];
store(result + at, value);
"""


@recipe("channel_sums")
def channel_sums(call: Call) -> list[Action]:
    result, *inputs, _ = call.operands
    channels = result.shape[1]
    pointers = {name: x.pointer("const real") for name, x in zip(("image", "centre", "u"), inputs, strict=False)}
    steps = (_ADD_MOMENTS, _FINISH_MOMENTS) if len(inputs) == 1 else (_ADD_PRODUCTS, _FINISH_PRODUCTS)
    lines = inputs[0].elements // channels
    return column_sums(call, "channel_sums", *steps, lines, channels, 2, result=result.pointer(), **pointers)


@recipe("scale_channels")
def scale_channels(call: Call) -> list[Action]:
    result, *inputs = call.operands
    names = "x", "centre", "factor", "offset", "addend", "weight"
    pointers = {name: inputs[min(i, len(inputs) - 1)].pointer("const real") for i, name in enumerate(names)}
    constants = {"CHANNELS": inputs[1].size, "INPUTS": len(inputs), "RECTIFIED": call.options[0]}
    pack = pack_size(call, inputs[1].size)
    return [
        each_pack(
            "scale_channels", _SCALE, result.elements, pack, constants=constants, result=result.pointer(), **pointers
        )
    ]
