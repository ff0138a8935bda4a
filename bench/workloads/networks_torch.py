"""The networks of `networks`, in PyTorch's best ordinary idiom."""

import itertools

import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence, pad_sequence

from workloads import IDIOM, uniform
from workloads.networks import EMBEDDING, SLOTS, WORDS, dense_data, sequence_data, sparse_data, words_of

ACTIVATIONS = {"sigmoid": nn.Sigmoid, "relu": lambda: nn.ReLU(inplace=True)}

# As cntkpy and JAX do. Training on one minibatch again and again makes many denormal numbers, which are very slow.
torch.set_flush_denormal(True)


def compiled(function, **options):
    return torch.compile(function, dynamic=False, options=options) if "compiled" in IDIOM else function


def evaluator(model, x):
    torch.set_grad_enabled(False)
    run = compiled(model.eval().requires_grad_(False), freezing=True)
    return lambda: run(x)


def stepper(scores_of, optimizers, minibatches):
    minibatches = itertools.cycle(minibatches)
    loss_of = compiled(lambda x, y: nn.functional.cross_entropy(scores_of(x), y))

    def train():
        loss_of(*next(minibatches)).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    return train


def perceptron(sizes, activation):
    pairs = [(nn.Linear(a, b), ACTIVATIONS[activation]()) for a, b in zip(sizes, sizes[1:])]
    return nn.Sequential(*list(itertools.chain(*pairs))[:-1])


def train_dense(sizes, activation, batch, dtype):
    model = perceptron(sizes, activation).to(getattr(torch, dtype))
    optimizer = torch.optim.SGD(model.parameters(), 0.001, momentum=0.9, fused=True)
    return stepper(model, [optimizer], [tuple(map(torch.from_numpy, dense_data(sizes, batch, dtype)))])


def evaluate_dense(sizes, activation, batch):
    return evaluator(perceptron(sizes, activation), torch.from_numpy(dense_data(sizes, batch)[0]))


def train_sparse(features, entries, hidden, classes, batch):
    model = nn.Sequential(
        nn.EmbeddingBag(features, hidden, mode="sum", sparse=True), nn.ReLU(), nn.Linear(hidden, classes)
    )
    minibatches = [tuple(map(torch.from_numpy, pair)) for pair in sparse_data(features, entries, classes, batch)]
    return stepper(model, [torch.optim.SGD(model.parameters(), 0.001)], minibatches)


class Tagger(nn.Module):
    def __init__(self, cell, width, depth, directions):
        super().__init__()
        self.embedding, self.dense = nn.Embedding(WORDS, EMBEDDING), nn.Linear(width * directions, SLOTS)
        self.recurrence = getattr(nn, cell)(EMBEDDING, width, depth, bidirectional=directions > 1)

    def forward(self, x):
        if torch.is_tensor(x):
            return self.dense(self.recurrence(self.embedding(x))[0]).flatten(0, 1)
        return self.dense(self.recurrence(x._replace(data=self.embedding(x.data)))[0].data)


def sequence_minibatch(inputs, labels, packed=False):
    inputs, labels = ([torch.from_numpy(sequence) for sequence in part] for part in (inputs, labels))
    if packed or "packed" in IDIOM:
        return pack_sequence(inputs), pack_sequence(labels).data
    return pad_sequence(inputs), pad_sequence(labels, padding_value=-100).ravel()


def train_tagger(cell, width, depth, directions, batch, dtype):
    model = Tagger(cell, width, depth, directions).to(getattr(torch, dtype))
    lengths, labels = sequence_data(batch, 4, 24, SLOTS)
    optimizer = torch.optim.Adam(model.parameters(), 0.001, fused=True)
    return stepper(model, [optimizer], [sequence_minibatch(words_of(lengths), labels)])


def evaluate_tagger(cell, width, depth, directions, lengths):
    words = words_of(lengths)
    return evaluator(Tagger(cell, width, depth, directions), sequence_minibatch(words, words)[0])


def train_peephole(inputs, cells, projection, classes, batch):
    """There is no built-in cell with peepholes. The input product is hoisted and the sequences are packed."""
    layers = from_input, from_state, project, dense = (
        nn.Linear(inputs, 4 * cells),
        nn.Linear(projection, 4 * cells, bias=False),
        nn.Linear(cells, projection, bias=False),
        nn.Linear(projection, classes),
    )
    peepholes = [nn.Parameter(torch.zeros(cells)) for _ in range(3)]

    def scores_of(x):
        h, c, outputs = torch.zeros(batch, projection), torch.zeros(batch, cells), []
        for step in from_input(x.data).split(x.batch_sizes.tolist()):
            h, c = h[: len(step)], c[: len(step)]
            i, g, f, o = torch.addmm(step, h, from_state.weight.T).chunk(4, 1)
            c = f.addcmul(peepholes[1], c).sigmoid() * c + i.addcmul(peepholes[0], c).sigmoid() * g.tanh()
            h = project(o.addcmul(peepholes[2], c).sigmoid() * c.tanh())
            outputs.append(h)
        return dense(torch.cat(outputs))

    lengths, labels = sequence_data(batch, 20, 80, classes)
    optimizer = torch.optim.SGD([*nn.ModuleList(layers).parameters(), *peepholes], 0.001, fused=True)
    return stepper(scores_of, [optimizer], [sequence_minibatch([uniform(n, inputs) for n in lengths], labels, True)])
