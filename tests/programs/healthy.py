"""Ordinary models with nothing to fix. The argument names the one to train."""

import sys
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional

torch.manual_seed(0)


def train(*parts):
    """Each part is a model and a function that gives its loss."""
    optimizers = [torch.optim.Adam(model.parameters(), lr=1e-4) for model, _ in parts]
    for _ in range(40):
        for (model, loss_of), optimizer in zip(parts, optimizers, strict=True):
            optimizer.zero_grad()
            loss_of().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()


def dense(*widths):
    pairs = [(nn.Linear(a, b), nn.GELU()) for a, b in pairwise(widths)]
    return nn.Sequential(*(layer for pair in pairs for layer in pair))[:-1]


def convolution(inputs, outputs):
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU()
    )


def classify(model, make_inputs, classes):
    def loss():
        scores = model(make_inputs()).flatten(0, -2)
        return functional.cross_entropy(scores, torch.randint(classes, (len(scores),)))

    train((model, loss))


def mlp():
    classify(dense(784, 512, 256, 10), lambda: torch.randn(128, 784), 10)


def convnet():
    layers = convolution(3, 16), nn.MaxPool2d(2), convolution(16, 32), nn.Flatten()
    classify(nn.Sequential(*layers, dense(8192, 10)), lambda: torch.randn(16, 3, 32, 32), 10)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.mix, self.mlp = nn.LayerNorm(96), nn.Linear(96, 288), dense(96, 384, 96)

    def forward(self, hidden):
        query, key, value = self.mix(self.norm(hidden)).chunk(3, -1)
        weights = (query @ key.transpose(1, 2) / 10).softmax(-1)
        hidden = hidden + weights @ value
        return hidden + self.mlp(hidden)


def transformer():
    model = nn.Sequential(nn.Embedding(500, 96), *(Attention() for _ in range(4)), dense(96, 500))
    classify(model, lambda: torch.randint(500, (8, 64)), 500)


class Recurrent(nn.Module):
    def __init__(self, core):
        super().__init__()
        self.embed, self.core, self.head = nn.Embedding(100, 128), core, nn.Linear(128, 100)

    def forward(self, tokens):
        if isinstance(self.core, nn.LSTM):
            return self.head(self.core(self.embed(tokens))[0])
        states = [None]
        for inputs in self.embed(tokens).unbind():
            states.append(self.core(inputs, states[-1]))
        return self.head(torch.stack(states[1:]))


def lstm():
    classify(Recurrent(nn.LSTM(128, 128, 2)), lambda: torch.randint(100, (32, 16)), 100)


def cell_decoder():
    classify(Recurrent(nn.GRUCell(128, 128)), lambda: torch.randint(100, (120, 8)), 100)


def vae():
    model = nn.ModuleList([dense(784, 400, 40), dense(20, 400, 784)])

    def loss():
        images = torch.rand(128, 784)
        mean, log_variance = model[0](images).chunk(2, 1)
        decoded = model[1](mean + torch.randn_like(mean) * (log_variance / 2).exp())
        divergence = (mean.square() + log_variance.exp() - log_variance).mean()
        return functional.binary_cross_entropy_with_logits(decoded, images) + divergence

    train((model, loss))


def gan():
    maker, judge, real = dense(64, 256, 784), dense(784, 256, 1), torch.rand(128, 784)

    def judges_loss():
        fake = maker(torch.randn(128, 64)).detach()
        return functional.softplus(judge(fake)).mean() + functional.softplus(-judge(real)).mean()

    def makers_loss():
        return functional.softplus(-judge(maker(torch.randn(128, 64)))).mean()

    train((judge, judges_loss), (maker, makers_loss))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.middle, self.up = convolution(1, 8), convolution(8, 16), convolution(24, 1)

    def forward(self, images):
        skipped = self.down(images)
        low = self.middle(functional.avg_pool2d(skipped, 2))
        return self.up(torch.cat([skipped, functional.interpolate(low, scale_factor=2)], 1))


def unet():
    model, images = UNet(), torch.rand(8, 1, 64, 64)
    train((model, lambda: functional.mse_loss(model(images + torch.randn_like(images)), images)))


def recommender():
    model = nn.ModuleList([nn.Embedding(5000, 64), nn.Embedding(2000, 64)])

    def loss():
        users, items = (table(torch.randint(2000, (1024,))) for table in model)
        return functional.cross_entropy(users @ items.T, torch.arange(1024))

    train((model, loss))


class Graph(nn.Linear):
    sources, targets = torch.randint(2000, (2, 10_000))

    def forward(self, nodes):
        messages = super().forward(nodes)[self.sources]
        return torch.zeros_like(nodes).index_add(0, self.targets, messages).relu()


def graph_net():
    nodes = torch.randn(2000, 64)
    classify(nn.Sequential(Graph(64, 64), Graph(64, 64), dense(64, 7)), lambda: nodes, 7)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
