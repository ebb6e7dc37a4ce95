"""Each loss and its gradient, against PyTorch, torchvision and MONAI in float64."""

import pytest
import torch
import torch.nn.functional as F
from helpers import error, run
from monai.losses import DiceCELoss, DiceLoss
from safetensors.torch import load_file, save_file
from torchvision.ops import sigmoid_focal_loss

TASKS = ["multiclass", "multilabel", "regression", "segmentation"]
LOSSES = [
    "cross_entropy",
    "binary_cross_entropy",
    "focal",
    "mse",
    "l1",
    "dice",
    "dice_cross_entropy",
]
W = torch.tensor([1, 3, 0.5], dtype=torch.float64)
IGNORED = -1


def entropy(**options):
    return lambda x, y: F.cross_entropy(x, y[:, 0].long(), ignore_index=IGNORED, **options)


def binary(smoothing=0.0, **options):
    return lambda x, y: F.binary_cross_entropy_with_logits(
        x, y * (1 - smoothing) + smoothing / 2, **options
    )


def sigmoid_focal(x, y):
    return sigmoid_focal_loss(x, y, reduction="mean")


def softmax_focal(x, y):
    log_p = x.log_softmax(1).gather(1, y.long())
    return (W[y.long()] * (1 - log_p.exp()) ** 2 * -log_p).sum() / W[y.long()].sum()


SOFTMAX = {"softmax": True, "to_onehot_y": True}
# The task, the number of outputs, the loss, its options, and the reference.
CASES = [
    ("multiclass", 3, "cross_entropy", {}, entropy()),
    ("multiclass", 3, "focal", {"weights": W}, softmax_focal),
    ("multilabel", 3, "binary_cross_entropy", {}, binary()),
    ("multilabel", 3, "binary_cross_entropy", {"weights": W}, binary(pos_weight=W[:, None])),
    ("multilabel", 1, "binary_cross_entropy", {"smoothing": 0.2}, binary(0.2)),
    ("multilabel", 3, "focal", {}, sigmoid_focal),
    ("regression", 3, "mse", {}, F.mse_loss),
    ("regression", 1, "l1", {}, F.l1_loss),
    (
        "segmentation",
        3,
        "cross_entropy",
        {"weights": W, "smoothing": 0.2},
        entropy(weight=W, label_smoothing=0.2),
    ),
    ("segmentation", 3, "focal", {"weights": W}, softmax_focal),
    ("segmentation", 3, "dice", {}, DiceLoss(**SOFTMAX)),
    (
        "segmentation",
        3,
        "dice_cross_entropy",
        {"weights": W, "smoothing": 0.2},
        DiceCELoss(**SOFTMAX, weight=W, label_smoothing=0.2),
    ),
    ("segmentation", 1, "cross_entropy", {}, binary()),
    ("segmentation", 1, "focal", {}, sigmoid_focal),
    ("segmentation", 1, "dice", {}, DiceLoss(sigmoid=True)),
    (
        "segmentation",
        1,
        "dice_cross_entropy",
        {"weights": W[:2]},
        DiceCELoss(sigmoid=True, weight=W[1]),
    ),
]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case[:3])))


def draw(task, channels, count=70):
    """Some outputs are far past where an exponential overflows, and one mask is empty."""
    torch.manual_seed(0)
    positions = 30 if task == "segmentation" else 1
    outputs = 3 * torch.randn(count, channels, positions)
    outputs[1] *= 100
    if task == "regression":
        return outputs, torch.randn_like(outputs).round()
    if task == "multilabel":
        return outputs, torch.randint_like(outputs, 2)
    truth = torch.randint(max(channels, 2), (count, 1, positions)).float()
    truth[2] = 0
    return outputs, truth


def ours(task, loss, outputs, truth, weights=None, status=0, **facts):
    facts |= {"task": TASKS.index(task), "loss": LOSSES.index(loss)}
    tensors = {"outputs": outputs, "truth": truth}
    tensors |= {} if weights is None else {"weights": weights}
    save_file(tensors, "in.safetensors", {key: str(value) for key, value in facts.items()})
    message = run("probe_loss", "in.safetensors", "out.safetensors", status=status)
    if status:
        return message
    found = load_file("out.safetensors")
    return found["loss"], found["gradient"].view_as(outputs)


def check(found, reference, outputs, truth):
    outputs = outputs.double().requires_grad_()
    wanted = reference(outputs, truth.double())
    assert error(found[0], wanted) < 1e-6
    assert error(found[1], torch.autograd.grad(wanted, outputs)[0]) < 1e-6


@each_case
def test_a_loss_and_its_gradient(case):
    task, channels, loss, options, reference = case
    batch = draw(task, channels)
    check(ours(task, loss, *batch, **options), reference, *batch)


@each_case
def test_by_example_each_has_the_gradient_of_its_own_loss(case):
    task, channels, loss, _, _ = case
    options = {"weights": W[: max(channels, 2)]} if "weights" in case[3] else {}
    outputs, truth = draw(task, channels, 5)
    if task == "segmentation":
        truth[0, :, :7] = truth[4] = IGNORED
    together = ours(task, loss, outputs, truth, by_example=1, **options)[1]
    alone = ours(task, loss, outputs[3:4], truth[3:4], by_example=1, **options)[1]
    assert torch.equal(together[3:4], alone) and together.isfinite().all()
    as_batch = ours(task, loss, outputs[:1], truth[:1])[1]
    assert error(ours(task, loss, outputs, truth, by_example=1)[1][0], as_batch) < 1e-6


@pytest.mark.parametrize("case", [case for case in CASES if case[0] == "segmentation"])
def test_ignored_pixels_are_as_if_cut_away(case):
    task, channels, loss, options, reference = case
    outputs, truth = draw(task, channels)
    truth[..., 20:] = IGNORED
    found = ours(task, loss, outputs, truth, **options)
    check(found, lambda x, y: reference(x[..., :20], y[..., :20]), outputs, truth)


def test_a_mask_of_several_classes_has_no_binary_loss():
    message = ours("segmentation", "binary_cross_entropy", *draw("segmentation", 3), status=1)
    assert "binary_cross_entropy needs a model with one output channel" in message
