"""A Python worker's own figures, rule and faults."""

import json
import math
import signal
import threading
import time
from pathlib import Path

import fedavg
import numpy as np
import pytest
import torch
from helpers import private_run, run, run_json, side_by_side, wait_for, write_config
from safetensors import safe_open
from safetensors.numpy import load_file


def configure(**keys):
    common = {"shared_dir": "output", "num_partitions": 2, "num_epochs": 4, "give_up_after": 10}
    write_config(**common | {"min_cell": 1, "best_by": "distance", "best_is": "lowest"} | keys)


def walk(own, scores=True, in_epoch=lambda worker, epoch: None, **options):
    """Each round moves the model on by 1. Site 0 would like it at 1, and site 1 at 2."""
    model = {"x": np.zeros(1)}

    def evaluate():
        return {"samples": 1 + 2 * own, "distance": abs(model["x"][0] - 1 - own)}

    with fedavg.Worker(model, id=own, evaluate=evaluate if scores else None, **options) as worker:
        for epoch in worker.epochs(samples=1):
            model["x"] += 2 * own
            worker.log(effort=epoch)
            worker.log(effort=epoch + 1 + own)
            in_epoch(worker, epoch)
    return model["x"][0]


def scores():
    return [row for row in fedavg.history("output") if row["data"] == "validation"]


def place_of(name):
    return load_file(f"output/model_{name}.safetensors")["x"][0]


def test_each_model_is_scored_by_every_site_and_the_best_is_kept():
    configure()
    assert side_by_side(walk, [0, 1]) == [4, 4]
    assert [(row["round"], row["distance"]) for row in scores()] == [
        (0, 0.75),
        (1, 0.25),
        (2, 1.25),
        (3, 2.25),
    ]
    final = json.loads(Path("output/metrics_final.json").read_text())
    assert (final["samples"], final["distance"]) == (4, 2.25)
    assert final["sites"] == [
        {"worker": 0, "samples": 1, "distance": 3},
        {"worker": 1, "samples": 3, "distance": 2},
    ]
    assert (place_of("best"), place_of("final")) == (2, 4)
    assert "2.25" in run("fedavg_status", "output")
    run("fedavg_report", "output", "-o", "report.html")
    assert all(name in Path("report.html").read_text() for name in ("distance", "effort"))


def test_logged_figures_are_averaged_over_the_round():
    configure(num_epochs=2)
    side_by_side(walk, [0, 1])
    records = [row for row in fedavg.history("output") if row["data"] == "training"]
    assert [row["effort"] for row in records] == [0.5, 1.5, 1, 2]


def test_patience_lags_a_round():
    configure(num_epochs=50, patience=2)
    assert side_by_side(walk, [0, 1]) == [5, 5]
    assert (place_of("best"), len(scores())) == (2, 5)


def test_the_best_model_is_announced_and_claims_no_other_figure():
    configure(num_epochs=50, patience=2)
    side_by_side(walk, [0, 1])
    said = (private_run() / "log.txt").read_text().splitlines()
    assert "epoch 2/50" in [line for line in said if "the best so far" in line][-1]
    with safe_open("output/model_best.safetensors", "numpy") as best:
        assert float(best.metadata()["validation_distance"]) == 0.25
        assert "best_distance" not in best.metadata()


def test_a_site_whose_figure_is_not_finite_is_named_and_left_out():
    def site(own):
        model = {"x": np.zeros(1)}

        def evaluate():
            return {"samples": 1 + own, "distance": math.nan if own == 1 else own - model["x"][0]}

        with fedavg.Worker(model, id=own, evaluate=evaluate) as worker:
            for _ in worker.epochs(samples=1):
                model["x"] += 1

    configure(patience=1, num_partitions=3)
    side_by_side(site, [0, 1, 2])
    assert [row["distance"] for row in scores()] == [0.5, -0.5, -1.5, -2.5]
    assert place_of("best") == 4
    assert "but site 1 has no finite distance" in (private_run() / "log.txt").read_text()


@pytest.mark.parametrize(("name", "best"), [("rmse", 1), ("val/top1_error", 1), ("val_f1", 4)])
def test_a_usual_name_says_which_way_is_best(name, best):
    model = {"x": np.zeros(1)}
    write_config(shared_dir="output", num_partitions=1, num_epochs=4, best_by=name)
    with fedavg.Worker(model, id=0, evaluate=lambda: {"samples": 1, name: model["x"][0]}) as worker:
        for _ in worker.epochs(samples=1):
            model["x"] += 1
    assert place_of("best") == best


@pytest.mark.parametrize("name", ["distance", "neg_mse", "dice_loss"])
def test_any_other_name_needs_best_is(name):
    write_config(shared_dir="output", best_by=name)
    with pytest.raises(fedavg.Error, match="say whether best_is"):
        walk(0)


def test_runs_of_ones_own_code_are_merged_only_by_name_and_tags():
    def groups(**runs):
        for folder, keys in runs.items():
            configure(num_partitions=1, num_epochs=1, shared_dir=folder, seed=ord(folder))
            walk(0, settings=keys)
        return [run["group"] for run in run_json("fedavg_report", *runs)]

    assert groups(a={}, b={}) == ["a", "b"]
    plain, moon = {"name": "FedAvg"}, {"name": "MOON", "tags": {"mu": 1e-5, "note": "é, b"}}
    alike = {"name": "MOON", "tags.mu": "0.00001", "tags.note": "é, b"}
    assert groups(c=plain, d=plain, e=moon, f=alike, g=moon | {"tags.mu": 5}) == [
        *["FedAvg"] * 2,
        *["MOON, tags.mu=1e-05, tags.note=é, b"] * 2,
        "MOON, tags.mu=5, tags.note=é, b",
    ]
    run("fedavg_report", "c", "e", "--csv", "all.csv")
    assert "tags.mu" in Path("all.csv").read_text().splitlines()[0]
    with pytest.raises(fedavg.Error, match="tags is .* there"):
        walk(0, settings=moon)
    with pytest.raises(fedavg.Error, match="flat mapping"):
        walk(0, settings={"tags": {"mu": [1]}})


def test_a_run_records_no_model_or_rate_that_it_was_not_given():
    configure(num_partitions=1, momentum=0, batch_size=7)
    walk(0)
    recorded = json.loads(Path("output/run.json").read_text())["settings"]
    assert not {"model_name", "learning_rate", "optimizer"} & set(recorded)
    assert (recorded["momentum"], recorded["batch_size"]) == (0, 7)
    with pytest.raises(fedavg.Error, match="learning_rate is set here and not there"):
        walk(0, settings={"learning_rate": 0.1})


def test_leaving_the_loop_early_draws_a_warning():
    configure(num_partitions=1)
    with (
        pytest.warns(UserWarning, match="not finished"),
        fedavg.Worker({"x": np.zeros(1)}, id=0) as worker,
    ):
        next(worker.epochs(samples=1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("interval", [2, 4])
def test_each_figure_that_lightning_logs_counts_once(interval):
    import fedavg.lightning
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def training_step(self, batch, index):
            value = float(index**2 + 10 * self.current_epoch)
            self.log("each", value)
            self.log("most", value, on_step=False, on_epoch=True, reduce_fx="max")
            self.log("both", value, on_epoch=True)
            if index in (0, 3):
                self.log("some", value)
            return self.layer(batch).sum()

        def validation_step(self, batch, index):
            self.log("val_loss", float(index))
            self.log("each", float(-index))

        def on_train_epoch_end(self):
            self.log("last", float(self.current_epoch))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    configure(num_partitions=1, num_epochs=2)
    loader = torch.utils.data.DataLoader(torch.ones(4, 1))
    lightning.Trainer(
        max_epochs=2, callbacks=[fedavg.lightning.Callback(id=0)], val_check_interval=interval
    ).fit(Task(), loader, loader)
    records = fedavg.history("output")
    for name, wanted in {
        "each": [3.5, 13.5],
        "most": [9, 19],
        "both_step": [3.5, 13.5],
        "both_epoch": [3.5, 13.5],
        "some": [4.5, 14.5],
        "last": [0, 1],
        "validation_loss": [1.5, 1.5],
        "validation_each": [-1.5, -1.5],
    }.items():
        assert [record[name] for record in records] == wanted, name


def test_patience_needs_figures():
    configure(patience=2)
    with pytest.raises(fedavg.Error, match=r"evaluates nothing.*patience"):
        walk(0, scores=False)


def test_best_by_must_be_among_the_figures():
    configure(num_partitions=1, best_by="accuracy", patience=1)
    with pytest.raises(fedavg.Error, match="best_by"):
        walk(0)


def test_a_site_that_is_gone_does_not_block_the_end():
    configure(num_epochs=1, worker_timeout=1, give_up_after=600)

    def vanish():
        raise OSError("the disk is gone")

    def site(own):
        if own == 0:
            return walk(0)
        with pytest.raises(OSError), fedavg.Worker({"x": np.zeros(1)}, id=1, evaluate=vanish) as w:
            list(w.epochs(samples=1))

    side_by_side(site, [0, 1])
    assert [site["worker"] for site in scores()[-1]["sites"]] == [0]


@pytest.mark.parametrize("shared", [False, True])
def test_an_exception_reaches_the_status_and_the_peers_only_if_asked(shared):
    configure(give_up_after=1, worker_timeout=1, **({"private_dir": "none"} if shared else {}))
    said = "ZeroDivisionError: division by zero" if shared else "its own log says why"
    with pytest.raises(ZeroDivisionError):
        walk(1, in_epoch=lambda *_: 1 / 0)
    assert said in run("fedavg_status", "output")
    with pytest.raises(fedavg.Error, match=said):
        walk(0)


def test_a_figure_that_is_not_a_number():
    configure(num_partitions=1, num_epochs=1)
    with pytest.raises(TypeError, match="'note' is not one number"):
        walk(0, in_epoch=lambda worker, _: worker.log(note="good"))
    walk(0, in_epoch=lambda worker, _: worker.log(loss=math.nan, rate=torch.tensor(0.5)))
    assert fedavg.history("output")[0]["rate"] == 0.5


def test_a_rule_of_ones_own():
    seen = []

    def boldest(name, parent, updates):
        seen.append(
            (name, parent[0], [(u.worker, u.samples, u.metrics["effort"]) for u in updates])
        )
        return max(updates, key=lambda update: update.tensor[0]).tensor

    configure(num_epochs=2, keep_rounds="all")
    assert side_by_side(lambda own: walk(own, aggregate=boldest), [0, 1]) == [4, 4]
    assert seen[-1] == ("x", 2, [(0, 1, 1.5), (1, 1, 2)])
    assert "cannot check" in run("fedavg_inspect", "audit", "output", status=1)
    with pytest.raises(fedavg.Error, match="this worker has no rule"):
        walk(0)


@pytest.mark.parametrize(
    ("result", "said"), [(np.zeros(2), r"gave \(2,\) for x"), (np.full(1, np.nan), "NaN")]
)
def test_a_rule_that_gives_nonsense_publishes_nothing(result, said):
    configure(num_partitions=1, give_up_after=1)
    with pytest.raises(fedavg.Error, match=said):
        walk(0, aggregate=lambda *_: result)
    assert not Path("output/model_combined_0.safetensors").exists()


def test_a_rule_cannot_be_combined_with_a_strategy():
    configure(strategy="fedadam")
    with pytest.raises(fedavg.Error, match="strategy"):
        walk(0, aggregate=lambda _, parent, __: parent)


@pytest.mark.parametrize("keys", [{"strategy": "fedprox"}, {"exchange": "gradients"}])
def test_a_scheme_that_needs_the_optimizer_says_so(keys):
    configure(num_partitions=1, **keys)
    with pytest.raises(fedavg.Error, match="needs a PyTorch optimizer"):
        walk(0)


@pytest.mark.parametrize(
    "keys", [{"strategy": "fedprox"}, {"local_epochs": 2}, {"optimizer_state": "reset"}]
)
def test_rounds_refuses_what_it_cannot_honour(keys):
    configure(num_partitions=1, **keys)
    with fedavg.Worker({"x": np.zeros(1)}, id=0) as worker:
        for start in worker.rounds, worker.exchange:
            with pytest.raises(fedavg.Error, match=f"cannot honour {next(iter(keys))}"):
                start(1)


def test_a_cell_can_be_run_again(capfd):
    configure(num_partitions=1, worker_timeout=600)
    score = {"samples": 1, "distance": 0}
    forgotten = fedavg.Worker({"x": np.zeros(1)}, id=0, evaluate=lambda: score)
    assert walk(0) == 0
    with pytest.raises(fedavg.Error, match="has left"):
        next(forgotten.epochs(samples=1))
    capfd.readouterr()
    walk(0, in_epoch=pytest.fail)
    assert "finished" in capfd.readouterr().err


def test_any_exception_from_a_signal_handler_ends_a_wait():
    def give_up(*_):
        raise TimeoutError("out of time")

    def ring():
        wait_for("output/model_0_0.safetensors")
        time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    configure(give_up_after=600)
    before = signal.signal(signal.SIGUSR1, give_up)
    threading.Thread(target=ring).start()
    with pytest.raises(TimeoutError):
        walk(0)
    signal.signal(signal.SIGUSR1, before)
    assert run_json("fedavg_status", "output")["workers"][0]["state"] != "running"


def test_patience_is_refused_where_every_site_withholds_its_figures():
    configure(min_cell=5, patience=1, give_up_after=1, worker_timeout=0.5)

    def fail(own):
        with pytest.raises(fedavg.Error) as caught:
            walk(own)
        return str(caught.value)

    assert "all sites withhold under min_cell" in str(side_by_side(fail, range(2)))
    assert scores()[0]["distance"] is None and not Path("output/model_final.safetensors").exists()
