"""A site with everything that has state. It kills itself at the given calls of `chance`.

Being started once and then forked, it pays for its imports once. Usage: LOOP ID [CALL]...
"""

import itertools
import os
import random
import signal
import sys
import threading

import fedavg
import numpy as np
import torch
from torch import nn

EPOCHS, BATCH = 4, 4
DEVICE = "cuda" if os.environ.get("TEST_DEVICE") == "cuda" else "cpu"
calls, fatal_call = itertools.count(), None


def chance():
    """The kill comes a little later, so it can also hit a save, a wait or an aggregation."""
    if next(calls) == fatal_call:
        delay = random.Random(fatal_call).random() * 0.02
        threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.3))
        self.head = nn.Linear(8, 1)

    def forward(self, x, y):
        chance()
        noise = random.random() + np.random.rand()
        return {"loss": (self.head(self.body(x)) - y - noise).square().mean()}


def adamw(model):
    optimizer = torch.optim.AdamW(model.parameters(), np.float64(0.05))
    return optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95)


def plain(own, model, data):
    optimizer, scheduler = adamw(model)
    loader = torch.utils.data.DataLoader(data, BATCH, shuffle=True)

    def evaluate():
        return {"samples": len(data), **model(**torch.utils.data.default_collate(data))}

    with fedavg.Worker(
        model, id=own, optimizer=optimizer, keep=[scheduler], evaluate=evaluate
    ) as worker:
        for _ in worker.epochs(samples=len(data)):
            for batch in worker.batches(loader):
                optimizer.zero_grad()
                model(**batch)["loss"].backward()
                optimizer.step()
                scheduler.step()


def with_transformers(own, model, data):
    arguments = transformers.TrainingArguments(
        f"trainer{own}",
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=BATCH // 2,
        gradient_accumulation_steps=2,
        learning_rate=0.05,
        logging_steps=1,
        save_strategy="no",
        label_names=["y"],
        disable_tqdm=True,
        use_cpu=DEVICE == "cpu",
        dataloader_pin_memory=False,
        seed=own,
    )
    callback = fedavg.transformers.Callback(id=own, evaluate=lambda: trainer.evaluate(data))
    trainer = transformers.Trainer(model, arguments, train_dataset=data, callbacks=[callback])
    trainer.train()


def with_lightning(own, model, data):
    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.body, self.head = model.body, model.head

        def training_step(self, batch):
            self.log("noted", 7.0)
            return model(**batch)["loss"]

        def configure_optimizers(self):
            return tuple([part] for part in adamw(self))

    def evaluate():
        return {"samples": len(data), **model(**torch.utils.data.default_collate(data))}

    lightning.Trainer(
        accelerator=DEVICE,
        max_epochs=EPOCHS,
        callbacks=[fedavg.lightning.Callback(id=own, evaluate=evaluate)],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(Task(), torch.utils.data.DataLoader(data, BATCH, shuffle=True))


def train(loop, own):
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(own)
    data = [
        {"x": torch.randn(3, device=DEVICE), "y": torch.randn(1, device=DEVICE)}
        for _ in range(4 * BATCH)
    ]
    torch.manual_seed(0)
    model = Network().to(DEVICE)
    globals()[loop](own, model, data)
    fedavg.save(model.state_dict(), f"end{own}.safetensors")


if __name__ == "__main__":
    import torch._dynamo

    if sys.argv[1] == "with_transformers":
        import transformers

        assert transformers.Trainer
    if sys.argv[1] == "with_lightning":
        import lightning
    for fatal_call in [*map(int, sys.argv[3:]), None]:
        if (child := os.fork()) == 0:
            train(sys.argv[1], int(sys.argv[2]))
            sys.exit()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status == 0 or (status == -signal.SIGKILL and fatal_call is not None)
        print("killed" if status else "ended", flush=True)
