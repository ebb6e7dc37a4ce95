"""A character LSTM, which the engine lacks. Each topic of Python's own help is a client."""

from pydoc_data.topics import topics

import fedavg
import torch
from torch import nn

LENGTH = 80


class Speller(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(128, 8)
        self.lstm = nn.LSTM(8, 128, batch_first=True)
        self.head = nn.Linear(128, 128)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.lstm(self.embed(x))[0])
        return logits


def examples(text: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Each character's target is the next."""
    codes = torch.tensor(list(" ".join(text.split()).encode("ascii", "ignore")))
    rows = codes.unfold(0, LENGTH + 1, LENGTH)
    return rows[:, :-1], rows[:, 1:]


if __name__ == "__main__":
    texts = sorted({text for text in topics.values() if 1000 < len(text) < 20000})
    torch.manual_seed(0)
    fedavg.simulate(
        Speller(),
        [examples(text) for text in texts[5:]],
        settings={"num_epochs": 40, "client_fraction": 0.2, "batch_size": 4, "learning_rate": 0.01},
        test=examples(" ".join(texts[:5])),
    )
