"""Flax, with optax's state kept at each client: pip install flax optax scikit-learn"""

from typing import Any

import fedavg
import flax.linen as nn
import jax
import optax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

network = nn.Sequential([nn.Dense(64), nn.relu, nn.Dense(10)])
optimizer = optax.adam(0.01)


def step(params: Any, moments: Any, x: Any, y: Any) -> Any:
    def loss(params: Any) -> Any:
        return optax.softmax_cross_entropy_with_integer_labels(network.apply(params, x), y).mean()

    updates, moments = optimizer.update(jax.grad(loss)(params), moments)
    return optax.apply_updates(params, updates), moments


class WithOptax(fedavg.Method):
    def train(self, params: Any, client: fedavg.Client) -> Any:
        moments = client.state.get("moments") or optimizer.init(params)
        for x, y in client.batches():
            params, moments = jax.jit(step)(params, moments, x, y)
        client.state["moments"] = moments
        return params


if __name__ == "__main__":
    x, y = load_digits(return_X_y=True)
    x, x_test, y, y_test = train_test_split(x / 16, y, random_state=0)
    fedavg.simulate(
        network.init(jax.random.key(0), x[:1]),
        [(x[part], y[part]) for part in fedavg.partition(y, "iid", clients=10)],
        settings={"num_epochs": 20, "client_fraction": 0.5, "batch_size": 16},
        test=lambda params: {
            "accuracy": (network.apply(params, x_test).argmax(1) == y_test).mean()
        },
        method=WithOptax(),
    )
