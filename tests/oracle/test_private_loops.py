"""Under privacy: example, one example moves a step by at most one clip, whatever the loop does."""

import copy
import shutil
from pathlib import Path

import fedavg
import pytest
import torch
from helpers import run, write_config
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

pytestmark = pytest.mark.filterwarnings("ignore")
COUNT, TOKENS, CLIP = 12, 5, 3.0
WEIGHTS = torch.tensor([0.1, 1, 30])


def train(model, data, loss_of, name="output", batch=COUNT, epochs=1, after=None, **keys):
    """With the usual batch, a step takes every example."""
    if not Path("private").exists():
        run("fedavg_privacy", "keygen", "private")
    shutil.copytree("private", f"{name}_private")
    keys |= {"privacy": "example", "privacy_noise": 0.5, "privacy_clip": CLIP, "batch_size": batch}
    write_config(
        shared_dir=name, private_dir=f"{name}_private", num_partitions=1, num_epochs=epochs, **keys
    )
    optimizer = torch.optim.SGD(model.parameters(), 1)
    with fedavg.Worker(model, id=0, optimizer=optimizer) as worker:
        for _ in worker.epochs(samples=len(data)):
            for parts in worker.batches(DataLoader(data, batch)):
                optimizer.zero_grad()
                loss_of(model, *parts).backward()
                optimizer.step()
            if after:
                after(model)
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


def flat(model, x, y, **keys):
    return F.cross_entropy(model(x).flatten(0, 1), y.flatten(), **keys)


def masked(model, x, y):
    return (flat(model, x, y, reduction="none") * (y >= 0).flatten()).sum() / (y >= 0).sum()


def two_terms(model, x, y):
    out = model(x)[:, 0]
    (out.softmax(1) - out.softmax(1).mean(0)).square().mean().item()  # Only to be logged.
    return F.cross_entropy(out, y[:, 0]) + 0.1 * out.square().mean()


def own_tokens(model, x, y):
    return flat(model, x, y, reduction="sum")


# Each with the loss of an example by itself.
LOSSES = {
    "sum": (own_tokens, own_tokens),
    "token mean": (flat, own_tokens),
    "masked": (masked, own_tokens),
    "selected": (lambda m, x, y: F.cross_entropy(m(x)[y >= 0], y[y >= 0]), own_tokens),
    "by length": (lambda m, x, y: own_tokens(m, x, y) / len(x), own_tokens),
    "weighted": (
        lambda m, x, y: flat(m, x, y, weight=WEIGHTS, label_smoothing=0.1),
        lambda m, x, y: flat(m, x, y, weight=WEIGHTS, label_smoothing=0.1, reduction="sum"),
    ),
    "pixels": (
        lambda m, x, y: nn.CrossEntropyLoss()(m(x).transpose(1, 2), y),
        lambda m, x, y: own_tokens(m, x, y) / TOKENS,
    ),
    "root": (
        lambda m, x, y: F.mse_loss(m(x)[..., 0], y.clamp(0).float()).sqrt(),
        lambda m, x, y: F.mse_loss(m(x)[..., 0], y.clamp(0).float()),
    ),
    "two terms": (two_terms, two_terms),
}


def make_task():
    torch.manual_seed(0)
    x, y = torch.randn(COUNT, TOKENS, 4), torch.randint(3, (COUNT, TOKENS))
    y[:, 1:][torch.rand(COUNT, TOKENS - 1) < 0.5] = -100
    return nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 3)), x, y


@pytest.mark.parametrize("kind", LOSSES)
def test_each_example_has_the_gradient_of_its_own_loss(kind, same_secrets):
    (model, x, y), (loss_of, own_loss) = make_task(), LOSSES[kind]
    own = [
        torch.cat(
            [g.flatten() for g in torch.autograd.grad(own_loss(model, *one), [*model.parameters()])]
        )
        for one in zip(x.split(1), y.split(1), strict=True)
    ]
    assert min(gradient.norm() for gradient in own) < CLIP
    wanted = sum(gradient * min(1, CLIP / gradient.norm()) for gradient in own) / COUNT
    data = TensorDataset(x, y)
    noise = train(copy.deepcopy(model), data, lambda m, x, _: (0 * m(x)).sum(), "noise")
    torch.testing.assert_close(noise - train(model, data, loss_of), wanted)


def mixup(model, x, y):
    return flat(model, 0.7 * x + 0.3 * x[torch.randperm(len(x))], y)


def contrastive(model, x, _):
    out = model(x)
    return F.cross_entropy(out[:, 0] @ out[:, 1].T, torch.arange(len(x)))


def dice(model, x, y):
    out = model(x)[..., 0].sigmoid()
    return 1 - (out * (y > 0)).sum() / (out + (y > 0)).sum()


def with_l2(model, x, y):
    return flat(model, x, y) + 1e-9 * model[0].weight.square().sum()


def centred(model, x, y):
    hidden = model[0](x)
    return flat(model[2], hidden - hidden.mean(0), y)


def balanced(model, x, y):
    return flat(model, x, y, weight=1 / (1 + y[y >= 0].bincount(minlength=3)))


@pytest.mark.parametrize(
    ("loss_of", "words"),
    [
        (mixup, "made of several examples"),
        (lambda m, x, y: flat(m, x + x.roll(1, 0), y), "made of several examples"),
        (lambda m, x, y: flat(m, (x - x.mean(0)) / x.std(), y), "made of several examples"),
        (balanced, "made of several examples"),
        (contrastive, "has several examples"),
        (centred, "has several examples"),
        (lambda m, x, y: m(x).mean(0).sum(), "has several examples"),
        (lambda m, x, y: m(x).max(), r"max\(\) is no sum or mean"),
        (dice, "depend on the whole loss"),
        (lambda m, x, y: (flat(m, x, y) - 1).abs(), "depend on the whole loss"),
        (lambda m, x, y: m(x).sum((1, 2)).topk(2).values.mean(), "ranks the examples"),
        (lambda m, x, y: flat(m, x / x.max().item(), y), r"as by item\(\)"),
        (lambda m, x, y: m(x[:, : (y >= 0).sum(1).max()]).sum(), "made of several examples"),
        (lambda m, x, y: m(x)[:, : 1 + len(x) % 4].mean(), "has changed with the batch"),
        (with_l2, "reaches 0.weight outside its layer"),
        (lambda m, x, y: F.linear(m(x), m[2].weight.T).mean(), "reaches 2.weight outside"),
    ],
)
def test_a_loss_that_is_not_each_examples_own_publishes_nothing(loss_of, words, same_secrets):
    model, x, y = make_task()
    with pytest.raises(fedavg.Error, match=words):
        train(model, TensorDataset(x.repeat(4, 1, 1), y.repeat(4, 1)), loss_of, batch=8)
    assert not list(Path("output").glob("model_0_*"))


@pytest.mark.parametrize("keys", [{}, {"local_steps": 1}])
@pytest.mark.parametrize("way", ["max_norm", "second optimizer", "after the steps"])
def test_weights_change_only_in_the_noised_step(way, keys):
    model = nn.Embedding(4, 64, max_norm=1.0 if way == "max_norm" else None)

    def loss_of(model, tokens):
        if way == "second optimizer":
            model(tokens).mean().backward()
            torch.optim.SGD(model.parameters(), 1).step()
        return model(tokens).mean()

    def after(model):
        model.weight.data[3, 5] += 1e-3 * (way == "after the steps")

    with pytest.raises(fedavg.Error, match="privacy: example"):
        train(model, TensorDataset(torch.arange(COUNT) % 2), loss_of, after=after, **keys)
    assert not list(Path("output").glob("model_0_*"))


def test_a_tied_head_is_clipped_as_one_weight(same_secrets):
    model = nn.Sequential(nn.Embedding(3, 4), nn.Linear(4, 3, bias=False))
    model[1].weight = model[0].weight
    data = TensorDataset(*[torch.ones(COUNT, 1, dtype=torch.long)] * 2)
    (own,) = torch.autograd.grad(flat(model, *data[:1]), [model[0].weight])
    noise = train(copy.deepcopy(model), data, lambda m, x, _: (0 * m(x)).sum(), "noise")
    wanted = own.flatten() * min(1, CLIP / own.norm())
    torch.testing.assert_close(noise - train(model, data, flat), wanted)


def test_padding_does_not_learn(same_secrets):
    model, data = nn.Embedding(2, 3, padding_idx=0), TensorDataset(torch.arange(COUNT) % 2)
    noise = train(copy.deepcopy(model), data, lambda m, x: (0 * m(x)).sum(), "noise")
    moved = noise - train(model, data, lambda m, x: m(x).sum())
    torch.testing.assert_close(moved, torch.tensor([0.0] * 3 + [0.5] * 3))


def make_text_model(kind):
    import opacus
    import transformers

    if kind == "bert":
        sizes = {"hidden_size": 4, "num_attention_heads": 1, "intermediate_size": 4}
        config = transformers.BertConfig(vocab_size=5, num_hidden_layers=1, **sizes)
        model = transformers.BertModel(config, add_pooling_layer=False)
        model.embeddings.requires_grad_(False)
        return model, lambda m, x: m(x, attention_mask=(x > 0).long())[0][:, 0, 0].square().mean()
    recurrent = opacus.layers.DPLSTM(4, 4, batch_first=True)
    model = nn.ModuleList([nn.Embedding(5, 4), recurrent, nn.Linear(4, 2), nn.ReLU(inplace=True)])
    return model, lambda m, x: m[3](m[2](m[1](m[0](x))[0][:, -1])).sum()


@pytest.mark.parametrize("kind", ["bert", "lstm"])
def test_padded_and_recurrent_models_are_taken(kind, same_secrets):
    torch.manual_seed(0)
    model, loss_of = make_text_model(kind)
    tokens = torch.randint(1, 5, (COUNT, TOKENS))
    tokens[::2, 3:] = 0
    train(model, TensorDataset(tokens), loss_of)
    assert Path("output/model_final.safetensors").exists()


def test_a_batch_is_never_too_small_for_a_loop(same_secrets):
    def loss_of(model, x):
        return model(x.view(x.size(0), -1)).squeeze().square().mean()

    train(nn.Linear(4, 1), TensorDataset(torch.randn(40, 2, 2)), loss_of, batch=1)
    assert Path("output/model_final.safetensors").exists()
