"""The networks of `images` in PyTorch, channels last."""

import torch
from torch import nn

from workloads.images import CLASSES, RESNET_BLOCKS, image_data
from workloads.networks_torch import evaluator, stepper


def normalized(inputs, filters, size, stride):
    return nn.Sequential(nn.Conv2d(inputs, filters, size, stride, size // 2, bias=False), nn.BatchNorm2d(filters))


class Block(nn.Module):
    def __init__(self, filters, stride):
        super().__init__()
        self.first, self.second = normalized(filters // stride, filters, 3, stride), normalized(filters, filters, 3, 1)
        self.shortcut = normalized(filters // stride, filters, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


def build(network, batch, dtype="float32"):
    features, labels = map(torch.from_numpy, image_data(network, batch, dtype))
    if isinstance(network, str):
        blocks = [Block(*block) for block in RESNET_BLOCKS]
        layers = [normalized(3, 16, 3, 1), nn.ReLU(True), *blocks, nn.AdaptiveAvgPool2d(1)]
    else:
        layers, inputs = [], features.shape[1]
        for filters, size in network[1:]:
            # Rectifying after pooling gives the same, for a quarter of the work.
            layers += [nn.Conv2d(inputs, filters, size, padding=size // 2), nn.MaxPool2d(2), nn.ReLU(True)]
            inputs = filters
    body = nn.Sequential(*layers, nn.Flatten())
    model = nn.Sequential(body, nn.Linear(body(features[:1].float()).shape[1], CLASSES))
    model = model.to(features.dtype, memory_format=torch.channels_last)
    return model, features.to(memory_format=torch.channels_last), labels


def train(network, batch, dtype="float32"):
    model, *minibatch = build(network, batch, dtype)
    return stepper(model, [torch.optim.SGD(model.parameters(), 0.001, momentum=0.9, fused=True)], [minibatch])


def evaluate(network, batch):
    """Batch normalisation is folded into the convolutions."""
    model, x, _ = build(network, batch)
    for pair in list(model.eval().modules()):
        if isinstance(pair, nn.Sequential) and isinstance(pair[-1], nn.BatchNorm2d):
            pair[0] = nn.utils.fuse_conv_bn_eval(*pair)
            del pair[1]
    return evaluator(model.to(memory_format=torch.channels_last), x)
