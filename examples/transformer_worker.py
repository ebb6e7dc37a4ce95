"""A PyTorch worker with a model that the C engine does not have: a small transformer that learns
to reverse sequences. Start one for each id:

    printf 'shared_dir: output\\nnum_partitions: 3\\nnum_epochs: 10\\n' >config.yml
    python transformer_worker.py 0
"""

import sys

import fedavg
import torch
from torch import nn

SYMBOLS, LENGTH, WIDTH, BATCH, STEPS = 8, 6, 32, 32, 15


class Reverser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.symbols = nn.Embedding(SYMBOLS, WIDTH)
        self.places = nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.encoder = nn.TransformerEncoderLayer(WIDTH, 4, 64, dropout=0, batch_first=True)
        self.head = nn.Linear(WIDTH, SYMBOLS)

    def forward(self, sequences: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.encoder(self.symbols(sequences) + self.places))
        return logits.transpose(1, 2)


def main(worker_id: int) -> None:
    torch.manual_seed(0)
    model = Reverser()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    torch.manual_seed(1 + worker_id)
    with fedavg.Worker(model, id=worker_id, optimizer=optimizer) as worker:
        for _ in worker.epochs(samples=STEPS * BATCH):
            for batch in worker.batches(torch.randint(SYMBOLS, (STEPS, BATCH, LENGTH))):
                optimizer.zero_grad()
                loss = nn.functional.cross_entropy(model(batch), batch.flip(1))
                loss.backward()
                optimizer.step()
                worker.log(loss=loss)
    unseen = torch.randint(SYMBOLS, (500, LENGTH))
    print(f"accuracy {(model(unseen).argmax(1) == unseen.flip(1)).float().mean():.3f}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
