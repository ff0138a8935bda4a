"""The workloads of sequences.py that PyTorch has parts for."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence, pad_sequence

from workloads import IDIOM, uniform
from workloads.networks_torch import stepper
from workloads.sequences import ctc_data, word_lists


def padded(arrays, value=0):
    return pad_sequence([torch.from_numpy(array) for array in arrays], padding_value=value)


def train_attention(words, width, attention_dim, batch, longest):
    """Padded, with the keys projected once."""
    layers = embed_source, embed_target, encode, cell, to_keys, to_query, v, read_out = (
        nn.Embedding(words, width),
        nn.Embedding(words, width),
        nn.LSTM(width, width),
        nn.LSTMCell(2 * width, width),
        nn.Linear(width, attention_dim, bias=False),
        nn.Linear(width, attention_dim, bias=False),
        nn.Linear(attention_dim, 1, bias=False),
        nn.Linear(width, words),
    )

    def scores_of(pair):
        source, history = pair
        encoded, outputs = encode(embed_source(source.clamp(0)))[0].transpose(0, 1).contiguous(), []
        keys, is_padding = to_keys(encoded), (source < 0).T[:, None]
        h = c = torch.zeros(batch, width)
        for x in embed_target(history):
            weights = v((keys + to_query(h)[:, None]).tanh()).mT.masked_fill(is_padding, -1e30).softmax(2)
            h, c = cell(torch.cat([x, weights.bmm(encoded)[:, 0]], 1), (h, c))
            outputs.append(h)
        return read_out(torch.cat(outputs))

    sides = [padded(word_lists(batch, 4, longest, words, seed), -100) for seed in range(8)]
    minibatches = [((x, y.clamp(0)), y.ravel()) for x, y in zip(sides[::2], sides[1::2])]
    return stepper(scores_of, [torch.optim.SGD(nn.ModuleList(layers).parameters(), 0.001, fused=True)], minibatches)


def ctc_gradient(classes, batch, frames):
    (scores, labels), bias = ctc_data(classes, batch, frames), torch.zeros(classes, requires_grad=True)
    x, arguments = (
        padded(scores),
        (padded(labels).T, list(map(len, scores)), list(map(len, labels)), classes - 1, "sum"),
    )
    return lambda: torch.autograd.grad(nn.functional.ctc_loss((x + bias).log_softmax(2), *arguments), bias)


def train_stack(kind, inputs, width, depth, batch, longest):
    stack = getattr(nn, kind.upper())(inputs, width, depth, bidirectional=True)
    labels = sorted(word_lists(batch, 4, longest, 2 * width, 0), key=len, reverse=True)
    steps = [uniform(len(some), inputs) for some in labels]
    optimizers = [torch.optim.SGD(stack.parameters(), 0.001, fused=True)]
    if "packed" in IDIOM:
        x, y = (pack_sequence([torch.from_numpy(array) for array in arrays]) for arrays in (steps, labels))
        return stepper(lambda x: stack(x)[0].data, optimizers, [(x, y.data)])
    return stepper(lambda x: stack(x)[0].flatten(0, 1), optimizers, [(padded(steps), padded(labels, -100).ravel())])
