"""The cases of `operations`, in PyTorch."""

import torch
from torch import nn
from torch.nn import functional

from workloads import IDIOM, uniform
from workloads.networks_torch import compiled
from workloads.operations import indices


def applied(case, shape):
    """The idiom "last" is given images whose channels are last already."""
    x, scale, bias = torch.from_numpy(uniform(*shape)), torch.ones(shape[-1]), torch.zeros(shape[-1])
    kernel = torch.from_numpy(uniform(shape[1], shape[1], 3, 3)) if "convolution" in case else None
    function = {
        "relu": torch.relu,
        "tanh": torch.tanh,
        "selu": torch.selu,
        "sin": torch.sin,
        "pow": lambda x: (x + 2).pow(1.5),
        "log of 1 + exp": lambda x: x.exp().log1p(),
        "select": lambda x: x.where(x > 0.5, x * x),
        "softmax": lambda x: x.softmax(1),
        "reduce_sum": lambda x: x.sum(-1),
        "reduce_max": lambda x: x.amax(-1),
        "reduce_l2": lambda x: torch.linalg.vector_norm(x, dim=-1),
        "layer normalization": lambda x: functional.layer_norm(x, shape[1:], scale, bias),
        "slice and splice": lambda x: x.roll(-7, 1),
        "top_k": lambda x: x.topk(10),
        "normal": torch.randn_like,
        "softmax over channels": lambda x: x.softmax(1),
        "mean over channels": lambda x: x.mean(1),
        "argmax over channels": lambda x: x.argmax(1),
        "transpose": lambda x: x.permute(0, 2, 3, 1).contiguous(),
        "reflect pad": lambda x: functional.pad(x, (2, 2, 2, 2), "reflect"),
        "depth_to_space": lambda x: functional.pixel_shuffle(x, 2),
        "max pooling": lambda x: functional.max_pool2d(x, 3, 2),
        "average pooling": lambda x: functional.avg_pool2d(x, 2),
        "convolution": lambda x: functional.conv2d(x, kernel, padding=1),
        "transposed convolution": lambda x: functional.conv_transpose2d(x, kernel, stride=2),
    }[case]
    return x.to(memory_format=torch.channels_last) if "last" in IDIOM else x, compiled(function)


def evaluate(case, shape):
    x, function = applied(case, shape)
    return lambda: function(x)


def differentiate(case, shape):
    x, function = applied(case, shape)
    given = torch.rand_like(function(x.requires_grad_()))
    # Some gradients are mere views, which the other libraries write out.
    is_view = case in ("reduce_sum", "transpose")
    finish = torch.Tensor.contiguous if is_view else lambda gradient: gradient
    return lambda: finish(torch.autograd.grad(function(x), x, given)[0])


def sgd_step(loss_of, module):
    optimizer = torch.optim.SGD(module.parameters(), 0.001)

    def train():
        loss_of().backward()
        optimizer.step()
        optimizer.zero_grad()

    return train


def train_residual(width, batch):
    blocks = nn.ModuleList(
        nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Dropout(0.3)) for _ in range(3)
    )
    features = torch.from_numpy(uniform(batch, width))

    @compiled
    def loss_of():
        x = features
        for block in blocks:
            x = block(x) + x
        return x.norm(dim=1).mean()

    return sgd_step(loss_of, blocks)


def train_lookup(how, words, width, batch):
    table, x = nn.Embedding(words, width, sparse=True), torch.from_numpy(indices(batch, words))
    return sgd_step(lambda: table(x).square().sum() / batch, table)
