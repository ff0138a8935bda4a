"""The networks of `images` in PyTorch, channels last."""

import torch
from torch import nn

from workloads.images import CLASSES, RESNET_BLOCKS, image_data
from workloads.networks_torch import stepper


def normalized(inputs, filters, size, stride):
    return nn.Sequential(nn.Conv2d(inputs, filters, size, stride, size // 2, bias=False), nn.BatchNorm2d(filters))


class Block(nn.Module):
    def __init__(self, filters, stride):
        super().__init__()
        self.first, self.second = normalized(filters // stride, filters, 3, stride), normalized(filters, filters, 3, 1)
        self.shortcut = normalized(filters // stride, filters, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


def build(network, batch):
    features, labels = map(torch.from_numpy, image_data(network, batch))
    if network == "resnet20":
        blocks = [Block(*block) for block in RESNET_BLOCKS]
        layers = [normalized(3, 16, 3, 1), nn.ReLU(True), *blocks, nn.AdaptiveAvgPool2d(1)]
    else:
        layers, inputs = [], features.shape[1]
        for filters, size in network[1:]:
            layers += [nn.Conv2d(inputs, filters, size, padding=size // 2), nn.ReLU(True), nn.MaxPool2d(2)]
            inputs = filters
    body = nn.Sequential(*layers, nn.Flatten())
    model = nn.Sequential(body, nn.Linear(body(features).shape[1], CLASSES)).to(memory_format=torch.channels_last)
    return model, features.to(memory_format=torch.channels_last), labels


def train(network, batch):
    model, *minibatch = build(network, batch)
    return stepper(model, [torch.optim.SGD(model.parameters(), 0.001, momentum=0.9, fused=True)], [minibatch])


def evaluate(network, batch):
    torch.set_grad_enabled(False)
    model, x, _ = build(network, batch)
    model.eval()
    return lambda: model(x)
