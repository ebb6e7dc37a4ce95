"""A scikit-learn model as a dict of NumPy arrays. Each of three sites has only some of the ten
digits, and together they learn them all. Start one for each id:

    printf 'shared_dir: output\\nnum_partitions: 3\\nnum_epochs: 30\\n' >config.yml
    python scikit_learn.py 0
"""

from __future__ import annotations

import sys

import fedavg
import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import train_test_split

SITES, DIGITS = 3, 10


def main(worker_id: int) -> None:
    images, labels = load_digits(return_X_y=True)
    own = labels % SITES == worker_id
    x, x_held, y, y_held = train_test_split(images[own] / 16, labels[own], random_state=0)

    model = SGDClassifier(loss="log_loss", learning_rate="constant", eta0=0.02, random_state=0)
    # Everyone sees the first model, so its arrays are made without any real data.
    model.partial_fit(np.zeros_like(x[:1]), [0], classes=np.arange(DIGITS))
    arrays = {"coef_": model.coef_, "intercept_": model.intercept_}
    model.intercept_[:] = 0

    def evaluate() -> dict[str, float]:
        return {"samples": len(y_held), "accuracy": model.score(x_held, y_held)}

    with fedavg.Worker(arrays, id=worker_id, evaluate=evaluate) as worker:
        for _ in worker.epochs(samples=len(y)):
            model.partial_fit(x, y)
            arrays.update(coef_=model.coef_, intercept_=model.intercept_)  # It may have new ones.
    print(f"accuracy at this site {evaluate()['accuracy']:.3f}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
