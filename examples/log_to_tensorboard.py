"""Each round's figures in TensorBoard: pip install tensorboard; tensorboard --logdir boards"""

from typing import Any

import digits
from torch.utils.tensorboard import SummaryWriter

with SummaryWriter("boards") as writer:

    def log(figures: dict[str, Any]) -> None:
        for name in figures.keys() - {"round", "epoch"}:
            writer.add_scalar(name, figures[name], figures["round"])

    digits.simulate(on_round=log)
