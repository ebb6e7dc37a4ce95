"""Simulates FedAvg on scikit-learn's digits. The examples of methods share this set-up."""

from collections.abc import Callable
from typing import Any

import fedavg
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

SETTINGS = {
    "num_epochs": 100,
    "local_epochs": 2,
    "client_fraction": 0.25,
    "weighting": "equal",
    "batch_size": 16,
    "optimizer": "sgd",
    "learning_rate": 0.1,
}


def simulate(
    method: fedavg.Method | None = None, on_round: Callable[[dict[str, Any]], None] | None = None
) -> None:
    keys = fedavg.settings(settings=SETTINGS)  # With what fedavg_launch sets or sweeps.
    x, y = load_digits(return_X_y=True)
    x, x_test, y, y_test = train_test_split(x / 16, y, random_state=0)
    parts = fedavg.partition(y, "dirichlet", clients=20, alpha=0.3, seed=keys["seed"])
    torch.manual_seed(keys["seed"])
    fedavg.simulate(
        nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)),
        [(x[part], y[part]) for part in parts],
        settings=SETTINGS,
        test=(x_test, y_test),
        method=None if keys["name"] == "FedAvg" else method,
        on_round=on_round,
    )


if __name__ == "__main__":
    simulate()
