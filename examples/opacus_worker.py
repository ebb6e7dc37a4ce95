"""A PyTorch worker under DP-SGD. The loop is an ordinary one: with `privacy: example` in the
config, fedavg draws the batches, clips, adds the noise and keeps the ledger, and Opacus gives each
example's gradient. It needs `pip install opacus scikit-learn`. Start one for each id:

    printf 'shared_dir: output\\nnum_partitions: 2\\nnum_epochs: 12\\n' >config.yml
    printf 'batch_size: 128\\nprivacy: example\\nprivacy_epsilon: 8\\n' >>config.yml
    python opacus_worker.py 0
"""

import sys

import fedavg
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

SITES, HELD_OUT = 2, 297


def main(worker_id: int) -> None:
    pixels, digits = (torch.tensor(part) for part in load_digits(return_X_y=True))
    pixels = pixels.float() / 8 - 0.6
    own = slice(HELD_OUT + worker_id, None, SITES)
    data = TensorDataset(pixels[own], digits[own])
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    settings = {"private_dir": f"private{worker_id}"}
    with fedavg.Worker(model, id=worker_id, optimizer=optimizer, settings=settings) as worker:
        for _ in worker.epochs(samples=len(data)):
            for inputs, labels in worker.batches(DataLoader(data, batch_size=128, shuffle=True)):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(inputs), labels).backward()
                optimizer.step()
    right = model(pixels[:HELD_OUT]).argmax(1) == digits[:HELD_OUT]
    print(f"accuracy {right.float().mean():.3f}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
