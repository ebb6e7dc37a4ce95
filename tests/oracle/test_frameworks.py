"""Hugging Face's Trainer and Lightning, as people set them up."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fedavg
import fedavg.lightning
import fedavg.transformers
import lightning
import numpy as np
import pytest
import torch
import transformers
from helpers import write_config
from lightning.pytorch import callbacks
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import DataLoader, SubsetRandomSampler

pytestmark = pytest.mark.filterwarnings("ignore")


def configure(**keys):
    common = {"shared_dir": "output", "num_partitions": 2, "num_epochs": 3, "give_up_after": 60}
    write_config(**common | {"keep_rounds": "all"} | keys)


class Line(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(1))

    def forward(self, labels):
        return {"loss": 2 - self.weight.sum() + self.weight.sum().detach(), "logits": labels}


@pytest.fixture
def peer():
    """Starts the other sites, which hand each model back as it came. Neither framework can be run
    on two threads at once."""

    def idle(own, model, steps):
        with fedavg.Worker(model, id=own) as worker:
            for _ in worker.epochs(samples=1):
                list(worker.batches(range(steps)))

    with ThreadPoolExecutor() as threads:
        started = []
        yield lambda model, steps=1, own=1: started.append(threads.submit(idle, own, model, steps))
        [each.result() for each in started]


def make_trainer(size=4, federate=None, **keys):
    """Its loss is always 2, and each step moves the weight by its rate."""
    keys = {"num_train_epochs": 3, "save_strategy": "no", "logging_steps": 1} | keys
    metrics = keys.pop("compute_metrics", None)
    arguments = transformers.TrainingArguments(
        "trainer", per_device_train_batch_size=2, optim="sgd", learning_rate=1, max_grad_norm=0,
        disable_tqdm=True, use_cpu=True, **keys,
    )  # fmt: skip
    data = [{"labels": torch.tensor(float(index))} for index in range(size)]
    callback = fedavg.transformers.Callback(id=0, **federate or {})
    return transformers.Trainer(
        Line(), arguments, None, data, data, compute_metrics=metrics, callbacks=[callback]
    )


def logged(trainer, name):
    return [row[name] for row in trainer.state.log_history if "loss" in row]


def records(name, data="training"):
    return [r[name] for r in fedavg.history("output") if r["data"] == data and not r.get("worker")]


def test_a_resumed_trainer_counts_on_and_states_its_true_loss():
    class Crash(transformers.TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            assert state.global_step < 3

    configure(num_partitions=1)
    (first := make_trainer()).add_callback(Crash())
    with pytest.raises(AssertionError):
        first.train()
    result = (trainer := make_trainer()).train()
    assert (result.training_loss, result.global_step, trainer.state.epoch) == (2, 6, 3)
    assert logged(trainer, "step") == [3, 4, 5, 6] and logged(trainer, "loss") == [2] * 4
    assert logged(trainer, "epoch") == [1.5, 2, 2.5, 3]


@pytest.mark.parametrize("keys", [{}, {"local_steps": 1}])
def test_the_trainers_schedule_follows_the_run(peer, keys):
    configure(num_epochs=8, client_fraction=0.5, **keys)
    peer(Line(), steps=2)
    (trainer := make_trainer(num_train_epochs=8)).train()
    steps = logged(trainer, "step")
    assert 2 < len(steps) < steps[-1]
    assert logged(trainer, "learning_rate") == [1 - (step - 1) / 16 for step in steps]


@pytest.mark.parametrize("keys", [{}, {"max_steps": 15}])
def test_a_small_site_takes_the_steps_of_a_large_one(peer, keys):
    configure(local_steps=3, weighting="equal")
    peer(Line(), steps=5)
    (trainer := make_trainer(size=3, gradient_accumulation_steps=2, **keys)).train()
    rates = [1 - step / 15 for step in range(15)]
    assert logged(trainer, "learning_rate") == pytest.approx(rates)
    assert sum(records("steps")) == 15
    assert trainer.model.weight.item() == pytest.approx(sum(rates) / 2)


@pytest.mark.parametrize("size", [3, 40])
def test_max_steps_gives_each_round_its_share(size):
    configure(num_partitions=1)
    make_trainer(size, max_steps=12).train()
    assert records("steps") == [4] * 3 and records("samples") == [size] * 3


@pytest.mark.parametrize(
    "keys", [{"save_strategy": "epoch"}, {"save_strategy": "steps", "save_steps": 1}]
)
def test_the_trainers_checkpoints_hold_the_combined_model(peer, keys):
    configure()
    peer(Line())
    make_trainer(**keys).train()
    saved = sorted(Path("trainer").glob("checkpoint-*/model.safetensors"))
    combined = [load_file(f"output/model_combined_{round}.safetensors") for round in range(3)]
    torch.testing.assert_close(list(map(load_file, saved)), combined, rtol=0, atol=0)


def test_compute_metrics_may_give_lists_and_words():
    def compute_metrics(_):
        return {"accuracy": 0.5, "by_class": np.array([0.25, 1]), "report": "fine", "all": [0] * 99}

    configure(num_partitions=1)
    federate = {"evaluate": lambda: trainer.evaluate()}
    trainer = make_trainer(
        federate=federate, compute_metrics=compute_metrics, eval_strategy="epoch"
    )
    trainer.train()
    assert records("by_class_0", "validation") == records("validation_by_class_0") == [0.25] * 3


class Task(lightning.LightningModule):
    def __init__(self, interval="epoch"):
        super().__init__()
        torch.manual_seed(0)
        self.backbone, self.head = nn.Linear(1, 1), nn.Linear(1, 1)
        self.interval, self.rates, self.fatal_epoch = interval, {}, None

    def training_step(self, batch, index):
        assert self.current_epoch != self.fatal_epoch
        self.rates[self.current_epoch, index] = self.optimizers().param_groups[0]["lr"]
        return self.head(self.backbone(batch)).square().mean()

    def validation_step(self, batch):
        self.log("val_bias", self.head.bias.sum())

    def configure_optimizers(self):
        optimizer = torch.optim.SGD([p for p in self.parameters() if p.requires_grad], 0.1, 0.5)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        return [optimizer], [{"scheduler": scheduler, "interval": self.interval}]


def make_lightning(*others, federate=None, **keys):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    callback = fedavg.lightning.Callback(id=0, **federate or {})
    return lightning.Trainer(callbacks=[*others, callback], **{"max_epochs": 3} | quiet | keys)


LOADER = DataLoader(torch.ones(4, 1))


@pytest.mark.parametrize("interval", ["epoch", "step"])
def test_lightnings_schedule_follows_the_run(peer, interval):
    configure(num_epochs=8, client_fraction=0.5)
    peer(Task())
    make_lightning(max_epochs=8).fit(task := Task(interval), LOADER)
    wanted = {(e, s): 0.1 * 0.9 ** (4 * e + s if interval == "step" else e) for e, s in task.rates}
    assert 4 < len(wanted) < 28 and task.rates == pytest.approx(wanted)


def test_lightning_scores_and_saves_the_combined_model(peer):
    configure(best_by="val_bias", best_is="lowest", min_cell=1)
    peer(Task())
    trainer = make_lightning(
        federate={"evaluate": lambda: trainer.validate(task, LOADER)}, val_check_interval=2
    )
    trainer.fit(task := Task(), LOADER, LOADER)
    combined = [load_file(f"output/model_combined_{round}.safetensors") for round in range(3)]
    assert records("val_bias", "validation") == pytest.approx(
        [float(m["head.bias"]) for m in combined]
    )
    assert json.loads(Path("output/metrics_final.json").read_text())["samples"] == 4
    assert len(task.rates) == 12
    (best,) = trainer.validate(Task(), LOADER, ckpt_path="best")
    assert best["val_bias"] == combined[-1]["head.bias"]


class Replace(lightning.Callback):
    def on_train_end(self, trainer, module):
        module.head.bias.data += 1


@pytest.mark.parametrize(
    ("callback", "words"),
    [
        (callbacks.ModelCheckpoint(monitor="val_bias"), "goes by the site's own model"),
        (callbacks.ModelCheckpoint(every_n_train_steps=1), "goes by the site's own model"),
        (callbacks.StochasticWeightAveraging(0.1), "the site's own average"),
        (callbacks.WeightAveraging(), "the site's own average"),
        (Replace(), "replaced the run's final model"),
    ],
)
def test_lightning_is_kept_from_handing_out_the_sites_model(callback, words):
    configure(num_partitions=1)
    with pytest.raises(fedavg.Error, match=words):
        make_lightning(callback).fit(Task(), LOADER, LOADER)


def test_lightning_follows_its_sampler_its_growth_and_its_accumulation():
    class Growing(Task):
        def train_dataloader(self):
            sampler = SubsetRandomSampler(range(4 + 4 * self.current_epoch))
            return DataLoader(torch.ones(99, 1), sampler=sampler)

    configure(num_partitions=1)
    accumulation = callbacks.GradientAccumulationScheduler({0: 4, 1: 1, 2: 2})
    make_lightning(accumulation, reload_dataloaders_every_n_epochs=1).fit(Growing())
    assert (records("samples"), records("steps")) == ([4, 8, 12], [1, 8, 6])


def test_backbone_finetuning_resumes():
    def fit(folder, fatal_epoch=None):
        configure(num_partitions=1, num_epochs=5, shared_dir=folder)
        task = Task()
        task.fatal_epoch = fatal_epoch
        make_lightning(callbacks.BackboneFinetuning(1), max_epochs=5).fit(task, LOADER)
        return task.state_dict()

    with pytest.raises(AssertionError):
        fit("output", fatal_epoch=3)
    torch.testing.assert_close(fit("output"), fit("calm"), rtol=0, atol=0)
    assert fit("calm")["backbone.bias"] != Task().backbone.bias
