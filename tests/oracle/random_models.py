"""Seeded modules that use every operation of the graph, in any order and with odd sizes."""

import random

import torch
import torchvision
from torch import nn
from torch.nn import functional as F


class Apply(nn.Module):
    """Calls a function of the input and of the layers or tensors that it holds."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.count = function, len(parts)
        for index, part in enumerate(parts):
            if isinstance(part, (nn.Module, nn.Parameter)):
                setattr(self, f"p{index}", part)
            else:
                self.register_buffer(f"p{index}", part)

    def forward(self, x):
        return self.function(x, *(getattr(self, f"p{index}") for index in range(self.count)))


class Frozen(nn.BatchNorm2d):
    def train(self, mode=True):
        return super().train(False)


def pair(r, low, high):
    return r.randint(low, high), r.randint(low, high)


def coin(r):
    return r.random() < 0.5


def width(r):
    return r.choice([1, 2, 3, 5, 8, 15, 16, 17, 24, 33])


def divisor(r, count):
    return r.choice([n for n in range(1, count + 1) if count % n == 0])


def weights(*shape):
    return nn.Parameter(torch.rand(shape) + 0.5)


def convolution(r, c, groups=1, transposed=False, **options):
    window = {"stride": pair(r, 1, 2), "padding": pair(r, 0, 2), "dilation": pair(r, 1, 2)}
    if transposed:
        window["output_padding"] = [r.randrange(stride) for stride in window["stride"]]
    channels = width(r) if groups == 1 else groups * r.randint(1, 3)
    kind = nn.ConvTranspose2d if transposed else nn.Conv2d
    return kind(c, channels, pair(r, 1, 4), groups=groups, bias=coin(r), **window | options)


def square(r, c, channels):
    side = r.choice([1, 3, 3, 5])
    return nn.Conv2d(c, channels, side, padding=side // 2, bias=coin(r))


def sequence(r, c):
    kind = r.choice([nn.Conv1d, nn.ConvTranspose1d])
    layers = nn.Sequential(kind(c, width(r), r.randint(1, 5), r.randint(1, 2)), nn.MaxPool1d(2, 1))
    axis = r.choice([2, 3])
    return Apply(lambda x, layers: layers(x.flatten(2)).unsqueeze(axis), layers)


def pool(r, kind, ceil_mode, **options):
    kernel = pair(r, 1, 4)
    padding = [r.randint(0, side // 2) for side in kernel]
    return kind(kernel, pair(r, 1, 3), padding, ceil_mode=ceil_mode, **options)


def upsample(r, mode, **options):
    factors = {"scale_factor": (r.choice([0.7, 1.3, 2]), r.choice([1.7, 2, 3]))}
    return nn.Upsample(mode=mode, **options, **r.choice([factors, {"size": pair(r, 1, 14)}]))


def pad(r, mode):
    sides = [r.randint(-(mode == "constant"), 2) for _ in range(4)]
    return Apply(lambda x: F.pad(x, sides, mode))


def crop(r):
    (top, left), (down, across) = pair(r, 0, 2), pair(r, 1, 3)
    return Apply(lambda x: x[:, :, top::down, left:-1:across])


def turned(r):
    order = r.sample([1, 2, 3], 3)
    return Apply(lambda x: x.permute(0, *order))


def chosen(r, c):
    channels = r.choices(range(c), k=width(r))
    return Apply(lambda x: x[:, channels])


def excitation(c):
    return Apply(lambda x, fc: x * fc(x.mean((2, 3))).sigmoid()[:, :, None, None], nn.Linear(c, c))


def dense(r, c, h, w):
    shape = width(r), *pair(r, 2, 6)
    layer = nn.Linear(c * h * w, torch.Size(shape).numel(), coin(r))
    return nn.Sequential(nn.Flatten(), layer, nn.Unflatten(1, shape))


def tied(r, c):
    first, second = square(r, c, c), nn.ConvTranspose2d(c, c, 1)
    second.weight = first.weight
    second.kernel_size = first.kernel_size
    return nn.Sequential(first, nn.Tanh(), second)


def positive(function):
    return Apply(lambda x: function(x.sigmoid() + 0.5))


ACTIVATIONS = [
    *(nn.ReLU(), nn.LeakyReLU(0.2), nn.ELU(0.7), nn.Hardtanh(-0.3, 0.9), nn.Hardsigmoid()),
    *(nn.Hardswish(), nn.SiLU(), nn.Mish(), nn.GELU(), nn.GELU("tanh"), nn.Sigmoid(), nn.Tanh()),
    *(nn.Softplus(), Apply(torch.abs), Apply(lambda x: x.tanh().exp())),
    *map(positive, (torch.log, torch.sqrt, torch.reciprocal)),
]

# Each makes a layer from a generator and the channels, height and width of its input.
LAYERS = [
    *(lambda r, c, h, w, layer=layer: layer for layer in ACTIVATIONS),
    lambda r, c, h, w: nn.PReLU(r.choice([1, c])),
    lambda r, c, h, w: convolution(r, c),
    lambda r, c, h, w: convolution(r, c, divisor(r, c)),
    lambda r, c, h, w: convolution(r, c, c),
    lambda r, c, h, w: convolution(r, c, stride=1, padding="same"),
    lambda r, c, h, w: convolution(r, c, transposed=True),
    lambda r, c, h, w: convolution(r, c, divisor(r, c), transposed=True),
    lambda r, c, h, w: square(r, c, width(r)).requires_grad_(False),
    lambda r, c, h, w: sequence(r, c),
    lambda r, c, h, w: dense(r, c, h, w),
    lambda r, c, h, w: nn.Linear(w, r.randint(2, 9)),
    lambda r, c, h, w: tied(r, c),
    lambda r, c, h, w: Apply(lambda x, conv: conv(conv(x).relu()), square(r, c, c)),
    lambda r, c, h, w: pool(r, nn.MaxPool2d, False, dilation=pair(r, 1, 2)),
    lambda r, c, h, w: pool(r, nn.MaxPool2d, True),
    lambda r, c, h, w: pool(r, nn.AvgPool2d, coin(r)),
    lambda r, c, h, w: pool(r, nn.AvgPool2d, coin(r), count_include_pad=False),
    lambda r, c, h, w: nn.AdaptiveMaxPool2d(pair(r, 2, 7)),
    lambda r, c, h, w: nn.AdaptiveAvgPool2d(pair(r, 2, 7)),
    lambda r, c, h, w: upsample(r, "nearest"),
    lambda r, c, h, w: upsample(r, "nearest-exact"),
    lambda r, c, h, w: upsample(r, "bilinear"),
    lambda r, c, h, w: upsample(r, "bilinear", align_corners=True),
    lambda r, c, h, w: nn.Upsample(scale_factor=1.37, mode="bilinear"),
    lambda r, c, h, w: pad(r, "constant"),
    lambda r, c, h, w: pad(r, "reflect"),
    lambda r, c, h, w: pad(r, "replicate"),
    lambda r, c, h, w: pad(r, "circular"),
    lambda r, c, h, w: crop(r),
    lambda r, c, h, w: nn.BatchNorm2d(c, 1e-3, 0.3, affine=coin(r)),
    lambda r, c, h, w: nn.BatchNorm2d(c, momentum=None),
    lambda r, c, h, w: nn.BatchNorm2d(c, track_running_stats=False),
    lambda r, c, h, w: Apply(lambda x, norm: norm(x) + norm(x.tanh()), nn.BatchNorm2d(c)),
    lambda r, c, h, w: Frozen(c, affine=coin(r)),
    lambda r, c, h, w: nn.GroupNorm(divisor(r, c), c, 1e-3, coin(r)),
    lambda r, c, h, w: nn.InstanceNorm2d(c, affine=coin(r)),
    lambda r, c, h, w: nn.InstanceNorm2d(c, 1e-3, 0.2, coin(r), track_running_stats=True),
    lambda r, c, h, w: nn.LayerNorm([c, h, w][r.randrange(2) :]),
    lambda r, c, h, w: Apply(lambda x: 1 - 0.7 * x),
    lambda r, c, h, w: Apply(lambda x, a, b: x * a + b, weights(c, 1, 1), weights(1)),
    lambda r, c, h, w: Apply(lambda x, a, b: x * a + b, weights(), weights(1, c, 1, 1)),
    lambda r, c, h, w: Apply(lambda x, a, b: (x - a) / b, weights(w), weights(c, 1, 1).detach()),
    lambda r, c, h, w: Apply(lambda x: x * x + x + x),
    lambda r, c, h, w: Apply(lambda x: x * x.mean(1, True).sigmoid()),
    lambda r, c, h, w: excitation(c),
    lambda r, c, h, w: chosen(r, c),
    lambda r, c, h, w: nn.ChannelShuffle(divisor(r, c)),
    lambda r, c, h, w: turned(r),
    lambda r, c, h, w: nn.Dropout(0.3),
    lambda r, c, h, w: nn.Dropout2d(0.2),
    lambda r, c, h, w: torchvision.ops.StochasticDepth(0.4, "row"),
]
JOINS = [torch.add, lambda a, b: a * b.tanh(), lambda a, b: torch.cat([b, a, b[:, :1]], 1)]
LAYERS_IN_A_MODEL = 6
SEEDS_FOR_ALL_LAYERS = -(-len(LAYERS) // LAYERS_IN_A_MODEL)


class RandomModel(nn.Module):
    """Successive seeds take their layers from one shuffled list, so that a few use them all."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        turn, place = divmod(seed, SEEDS_FOR_ALL_LAYERS)
        makers = random.Random(turn).sample(LAYERS, len(LAYERS))[place::SEEDS_FOR_ALL_LAYERS]
        r = random.Random(seed)
        self.shape = r.choice([1, 3, 4, 17]), *pair(r, 6, 13)
        self.layers, self.sources, self.joins = nn.ModuleList(), [], []
        values = [torch.randn(3, *self.shape)]
        for maker in makers:
            if coin(r):
                self.append(values, square(r, values[-1].shape[1], width(r)))
            self.append(values, self.fitting(r, maker, values))
            if coin(r):
                self.branch(r, values)
        channels = values[-1].shape[1]
        dense = nn.Sequential(nn.Flatten(), nn.Linear(values[-1][0].numel(), width(r)))
        self.append(values, r.choice([dense, square(r, channels, width(r))]))
        self.train()

    def fitting(self, r, maker, values):
        while True:
            layer = maker(r, *values[-1].shape[1:])
            try:
                result = layer(values[-1])
                is_sound = 0 < result[0].numel() < 50000 and result.isfinite().all()
                if is_sound and min(values[-1].shape[2:]) > 2:
                    return layer
            except (RuntimeError, ValueError):  # The picture is too small for it.
                pass
            self.append(values, nn.Upsample(pair(r, 5, 9), mode="bilinear"))

    def branch(self, r, values):
        source = r.randrange(len(values))
        layers, shape = nn.Sequential(), values[-1].shape
        if values[source].shape[2:] != shape[2:]:
            layers.append(nn.AdaptiveAvgPool2d(shape[2:]))
        if values[source].shape[1] != shape[1]:
            layers.append(square(r, values[source].shape[1], shape[1]))
        self.append(values, layers, source, r.choice(JOINS))

    def append(self, values, layer, source=-1, join=None):
        self.layers.append(layer)
        self.sources.append(source)
        self.joins.append(join)
        values.append(self.step(len(self.layers) - 1, values).detach())

    def step(self, index, values):
        result, join = self.layers[index](values[self.sources[index]]), self.joins[index]
        return join(values[-1], result) if join else result

    def forward(self, x):
        values = [x]
        for index in range(len(self.layers)):
            values.append(self.step(index, values))
        return values[-1]


class Tangle(nn.Module):
    """Concats and ReLUs of whole blocks of channels, which the CPU engine lets share memory."""

    shape = 2, 3, 3

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        r = random.Random(seed)
        self.layers, self.sources, widths = nn.ModuleList([nn.Conv2d(2, 16, 1)]), [[0]], [2, 16]
        for last in range(1, 24):
            earlier = [i for i in range(1, last + 1) if widths[i] <= 48]
            some = r.choices(earlier, k=r.randrange(3))
            sources = r.choice([[last], [last], [*some, last], [*earlier[:3], last]])
            channels = sum(widths[i] for i in sources)
            square = nn.Conv2d(channels, r.choice([16, 16, 32, 7]), 1)
            layer = r.choice([square, nn.ReLU(), nn.ReLU(), nn.AvgPool2d(3, 1, 1)])
            self.layers.append(layer if channels < 100 else square)
            self.sources.append(sources)
            widths.append(getattr(self.layers[-1], "out_channels", channels))

    def forward(self, x):
        values = [x]
        for layer, sources in zip(self.layers, self.sources, strict=True):
            parts = [values[i] for i in sources]
            values.append(layer(torch.cat(parts, 1) if parts[1:] else parts[0]))
        return values[-1]
