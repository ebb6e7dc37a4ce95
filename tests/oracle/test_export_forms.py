"""The ways in which people write modules: what export makes of them, and what it refuses."""

import copy
import json
import pickle
import random
from collections import OrderedDict
from pathlib import Path

import fedavg
import numpy as np
import pytest
import torch
import torchvision
from fedavg._export import check
from helpers import error
from random_models import Apply, Frozen, weights
from safetensors import safe_open
from timm.layers import DropPath
from torch import nn
from torch.nn import functional as F

FILE = "net.safetensors"
pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def export(model, *shape):
    fedavg.export(model, torch.zeros(1, *shape), FILE)
    return json.loads(safe_open(FILE, "pt").metadata()["graph"])


def after_a_layer(part):
    """`part` gets four channels of 6 by 6."""
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 4, 3), part if isinstance(part, nn.Module) else Apply(part))


def shuffle(x):
    first, second = x.chunk(2, 1)
    joined = torch.cat([second, first.tanh()], 1).view(len(x), 2, 2, 6, 6)
    return joined.transpose(1, 2).contiguous().view(x.size(0), -1, 6, 6)


def through_a_view(x):
    flat = x.flatten(1)
    x[:, :2].relu_()
    return flat


def into_a_copy(x):
    other = x.clone()
    other[:, 1:] = other[:, 1:].tanh()
    return (x * 1).mul_(2) + other + x


def with_a_dead_branch(x, layer):
    layer(x).argmax(1).sort()
    return x.tanh()


MEANS = torch.tensor([0.1, 0.2, 0.3, 0.1]).view(4, 1, 1)

# Each with the operations that it must become, or None for any.
FORMS = {
    "views": (lambda x: x.view(-1, 4, 36).unsqueeze(1).squeeze(1).reshape(x.shape).float(), ""),
    "a shuffle": (shuffle, "gather activation gather"),
    "a write through a view": (through_a_view, "gather activation gather reshape"),
    "a write into a copy": (into_a_copy, None),
    "joined rows": (lambda x: torch.cat([x.flatten(1), x.mean((2, 3))], 1), None),
    "a crop in a join": (lambda x: torch.cat([x[..., 1:4, 2:5], F.max_pool2d(x, 2)], 1), None),
    "the last step": (lambda x: x.flatten(2)[:, :, -1], "pad"),
    "a spread gate": (lambda x: x.mean((2, 3), True).expand_as(x) * x, "average_pool multiply"),
    "pixel shuffle": (nn.PixelShuffle(2), None),
    "a mirror image": (lambda x: x + x.flip(3), None),
    "uneven padding": (nn.Conv2d(4, 3, (2, 4), padding="same"), "convolution"),
    "a padding mode": (nn.Conv2d(4, 3, 3, padding=1, padding_mode="circular"), "pad convolution"),
    "padding with a value": (lambda x: F.pad(x, (1, 0, 0, 2, 1, 1), value=0.5), None),
    "means": (lambda x: x.mean(-1).sum(2) * x.mean([1, 2, 3])[:, None], None),
    "maxima": (lambda x: torch.stack([x.max(1)[0], x.amax(1)], 1), None),
    "a pool over features": (lambda x: F.max_pool1d(x.flatten(1), 2), None),
    "a wide pool": (lambda x: F.max_pool2d(F.interpolate(x, 20), 17, 3, 2), None),
    "a long pool": (lambda x: F.adaptive_max_pool1d(x.flatten(2).repeat(1, 1, 13), 1), None),
    "long pools": (
        lambda x: F.max_pool1d(F.interpolate(x.flatten(2), 700, mode="linear"), 300),
        None,
    ),
    "a wide uneven pool": (lambda x: F.adaptive_max_pool2d(F.interpolate(x, 35), 2), None),
    "layer norm": (nn.Sequential(nn.Flatten(), nn.LayerNorm(144)), "reshape group_norm"),
    "layer norm of channels": (Apply(lambda x, n: n(x.permute(0, 2, 3, 1)), nn.LayerNorm(4)), None),
    "constants": (lambda x: (x - MEANS) / MEANS + torch.ones_like(x), None),
    "a sum from zeros": (lambda x: torch.zeros(x.shape).add_(x), None),
    "powers": (lambda x: x**3 * (x.square() + 1).rsqrt() - x.clamp(max=0.2), None),
    "other activations": (lambda x: F.glu(F.selu(x) + F.celu(x, 2) + F.logsigmoid(x), 1), None),
    "a computed gain": (Apply(lambda x, gain: x * gain.exp()[:, None, None], weights(4)), None),
    "a viewed gain": (Apply(lambda x, gain: gain.view(1, -1, 1, 1) * x, weights(4)), "affine"),
    "torchvision's frozen norm": (torchvision.ops.FrozenBatchNorm2d(4), None),
    "timm's stochastic depth": (DropPath(0.25), "dropout"),
    "a dead branch": (Apply(with_a_dead_branch, nn.BatchNorm2d(4)), "activation"),
    "one result in a dict": (lambda x: {"out": x}, ""),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_form_is_exported(name):
    part, operations = FORMS[name]
    model = after_a_layer(part)
    graph = export(model, 3, 8, 8)
    if operations is not None:
        assert [node["op"] for node in graph["nodes"][2:]] == operations.split()
    x = torch.randn(7, 3, 8, 8)
    wanted = model.eval()(x)
    found = fedavg.load_model(FILE)[0](x)
    assert error(found, wanted["out"] if isinstance(wanted, dict) else wanted) < 1e-5


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return -gradient


class ByMode(nn.Module):
    def forward(self, x):
        return x if self.training else x.softmax(1)


def attend(x, attention):
    x = x.flatten(2)
    return attention(x, x, x, need_weights=False)[0]


def remember(x, seen):
    seen.add_(1)
    return x


def bound_in_place(x, gain):
    with torch.no_grad():
        gain.clamp_(max=9)
    return x * gain


def bound_by_new_data(x, gain):
    gain.data = gain.data.clamp(max=9)
    return x * gain


def hooked():
    layer = nn.PReLU()
    layer.weight.register_hook(torch.neg)
    return layer


REFUSALS = {
    "a weight that is bounded": (Apply(bound_in_place, weights(1)), "no_grad"),
    "data that are replaced": (Apply(bound_by_new_data, weights(1)), "torch.export fails"),
    "a hook on a gradient": (hooked(), "1.weight has a hook"),
    "attention": (
        Apply(attend, nn.MultiheadAttention(36, 2, batch_first=True)),
        r"scaled_dot_product_attention in 1\.p0 \(MultiheadAttention\)",
    ),
    "an LSTM": (
        Apply(lambda x, lstm: lstm(x.flatten(2))[0], nn.LSTM(36, 2, batch_first=True)),
        r"lstm in 1\.p0 \(LSTM\)",
    ),
    "3-D": (Apply(lambda x, conv: conv(x[:, None])[:, 0], nn.Conv3d(1, 1, 1)), "conv3d in 1.p0"),
    "bicubic": (nn.Upsample(9, mode="bicubic"), r"upsample_bicubic2d in 1 \(Upsample\)"),
    "a mean of the batch": (lambda x: x - x.mean(0), "mean in 1 .* one example"),
    "a turned batch": (lambda x: x + x.flip(0), "add in 1 .* mixes examples"),
    "a folded batch": (lambda x: x.view(-1, 36), "mixes examples"),
    "a division by the batch size": (lambda x: x / len(x), "output is not that of the traced"),
    "a branch on the batch size": (lambda x: x.tanh() if len(x) > 99 else x, "tanh .* batch size"),
    "a fixed batch size": (lambda x: x.view(2, 4, 36), "torch.export fails on a batch of 257"),
    "a branch on values": (lambda x: x if x.sum() > 0 else -x, "torch.export fails"),
    "detach": (lambda x: x + x.detach(), "detach in 1"),
    "a backward of its own": (Reversed.apply, "gradient.0.bias is not"),
    "another function in eval": (ByMode(), r"in eval\(\) its output"),
    "dropout in eval": (F.dropout, "F.dropout needs training="),
    "dropout of all": (nn.Dropout(1), "dropout in 1 .* everything"),
    "noise": (lambda x: x + torch.randn_like(x), "randn_like in 1"),
    "Python's random numbers": (lambda x: x * (random.random() > -1), "from Python"),
    "one mask for the batch": (torchvision.ops.StochasticDepth(0.5, "batch"), "for each example"),
    "a buffer that moves": (Apply(remember, torch.zeros(1)), "add_ in 1 .* changes"),
    "a computed weight": (
        nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 4, 1)),
        "_weight_norm in 1",
    ),
    "an early softmax": (lambda x: x.softmax(1) * x, "softmax in 1: it can only come last"),
    "a long name": (nn.Sequential(OrderedDict({"n" * 160: nn.PReLU()})), "159"),
    "two results": (lambda x: (x, x), "2 results"),
    "half precision": (lambda x: x.half().float(), "to in 1 .*float16"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_refusal_names_its_cause(name):
    part, message = REFUSALS[name]
    Path(FILE).write_text("an earlier file")
    with pytest.raises(fedavg.Error, match=message):
        export(after_a_layer(part), 3, 8, 8)
    assert Path(FILE).read_text() == "an earlier file"


def test_an_engine_that_disagrees_is_refused(monkeypatch):
    monkeypatch.setattr(
        check, "load", lambda path: (found := fedavg.load(path)) | {"loss": 1.01 * found["loss"]}
    )
    with pytest.raises(fedavg.Error, match="the engine's loss differs"):
        export(nn.Linear(3, 2), 3)


@pytest.mark.parametrize(
    ("part", "ending", "output"),
    [
        (nn.LogSoftmax(1), "log_softmax", [4, 6, 6]),
        (lambda x: x.flatten(1).softmax(-1), "softmax", [144]),
        (lambda x: x.sigmoid().flatten(1), "sigmoid", [144]),
        (lambda x: x.mean((1, 2, 3)).sigmoid(), "sigmoid", []),
    ],
)
def test_an_ending_is_no_node(part, ending, output):
    graph = export(after_a_layer(part), 3, 8, 8)
    assert (graph["ending"], graph["output"]) == (ending, output)
    assert all(node["op"] != "activation" for node in graph["nodes"])


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.unused = nn.Linear(2, 2)
        self.register_buffer("order", torch.arange(3))
        self.features = nn.Sequential(nn.Linear(5, 5).requires_grad_(False), nn.BatchNorm1d(5))
        self.norm, self.relu, self.dropout = nn.BatchNorm1d(5), nn.ReLU(), nn.Dropout(0.25)
        self.head, self.twin = nn.Linear(5, 5), nn.Linear(5, 5)
        self.twin.weight = self.head.weight

    def forward(self, x):
        x = self.relu(self.norm(self.relu(self.features(x))))
        return self.twin(self.relu(self.head(self.dropout(x))))


def test_roles_blocks_and_ties():
    model = Mixed()
    model.features.eval()
    graph = export(model, 5)
    roles = {entry["name"]: entry["role"] for entry in graph["tensors"]}
    assert {name for name in roles if roles[name] == "fixed"} == {
        *("order", "unused.weight", "unused.bias", "features.0.weight", "features.0.bias")
    }
    assert graph["ties"] == {"twin.weight": "head.weight"}
    assert " ".join(graph["blocks"]) == "features.0 features.1 relu norm dropout head twin"
    assert [node["frozen"] for node in graph["nodes"] if "frozen" in node] == [True, False]
    other = Mixed()
    other.load_state_dict(fedavg.load(FILE), strict=True)
    for loaded in (other, fedavg.load_model(FILE)[0]):
        torch.testing.assert_close(loaded.state_dict(), model.state_dict(), check_dtype=False)


def test_the_caller_is_left_as_it_was():
    model = nn.Sequential(Mixed(), nn.Unflatten(1, (5, 1, 1)), Frozen(5)).double().eval()
    before = copy.deepcopy(model.state_dict())
    states = torch.get_rng_state(), random.getstate(), np.random.get_state()[1]
    with torch.inference_mode():
        graph = export(model, 5)
    assert [node["frozen"] for node in graph["nodes"] if "frozen" in node] == [False, False, True]
    assert [node["probability"] for node in graph["nodes"] if node["op"] == "dropout"] == [0.25]
    assert not any(module.training for module in model.modules())
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(weight.grad is None for weight in model.parameters())
    assert torch.equal(torch.get_rng_state(), states[0]) and random.getstate() == states[1]
    assert (np.random.get_state()[1] == states[2]).all()


def test_a_rebuilt_module_is_an_ordinary_one():
    export(nn.Sequential(Mixed(), nn.Linear(5, 3)), 5)
    model = pickle.loads(pickle.dumps(fedavg.load_model(FILE)[0]))
    assert isinstance(model[0].head, nn.Linear) and model[0].twin.weight is model[0].head.weight
    model.set_submodule("1", nn.Linear(5, 2))
    assert export(model, 5)["output"] == [2]
