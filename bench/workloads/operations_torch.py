"""The cases of `operations`, in PyTorch."""

import torch
from torch import nn
from torch.nn import functional

from workloads import uniform
from workloads.operations import indices


def evaluate(case, shape):
    x, scale, bias = torch.from_numpy(uniform(*shape)), torch.ones(shape[-1]), torch.zeros(shape[-1])
    return {
        "top_k": lambda: x.topk(10),
        "layer normalization": lambda: functional.layer_norm(x, shape[1:], scale, bias),
        "selu": lambda: functional.selu(x),
        "sin": x.sin,
        "pow": lambda: (x + 2).pow(1.5),
        "reduce_l2": lambda: x.norm(dim=-1),
        "argmax": lambda: x.argmax(1),
        "softmax": lambda: x.softmax(1),
        "reflect pad": lambda: functional.pad(x, (2, 2, 2, 2), "reflect"),
        "depth_to_space": lambda: functional.pixel_shuffle(x, 2),
        "normal": lambda: torch.randn_like(x),
    }[case]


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

    def loss_of():
        x = features
        for block in blocks:
            x = block(x) + x
        return x.norm(dim=1).mean()

    return sgd_step(loss_of, blocks)


def train_lookup(how, words, width, batch):
    table, x = nn.Embedding(words, width, sparse=True), torch.from_numpy(indices(batch, words))
    return sgd_step(lambda: table(x).square().sum() / batch, table)
