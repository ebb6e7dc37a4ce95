"""LoRA on distilgpt2 through Hugging Face's Trainer. Each site has a text file of its own, and
only the adapter travels. Start one for each id:

    printf 'shared_dir: output\\nnum_partitions: 2\\nnum_epochs: 3\\n' >config.yml
    python lora_trainer.py 0 notes.txt tuned

Afterwards AutoModelForCausalLM.from_pretrained("tuned") loads the result.
"""

import argparse
from pathlib import Path

import fedavg
import peft
import transformers

BASE, EPOCHS, LENGTH = "distilbert/distilgpt2", 3, 32


def main(worker_id: int, text: Path, result: Path) -> None:
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE)
    lora = peft.LoraConfig(task_type="CAUSAL_LM", lora_alpha=32, fan_in_fan_out=True)
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(BASE), lora)

    tokens = tokenizer(text.read_text(encoding="utf-8-sig"), verbose=False)["input_ids"]
    pieces = [tokens[i : i + LENGTH] for i in range(0, len(tokens) - LENGTH + 1, LENGTH)]
    examples = [{"input_ids": piece, "labels": piece} for piece in pieces]
    held_out = max(1, len(examples) // 10)

    federate = fedavg.transformers.Callback(
        "config.yml",
        id=worker_id,
        settings={"best_by": "loss"},
        share="trainable",
        evaluate=lambda: trainer.evaluate(),
    )
    arguments = transformers.TrainingArguments(
        str(result),
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=2,
        learning_rate=2e-3,
        logging_strategy="epoch",
        save_strategy="no",  # The run keeps all that a restart needs.
        seed=worker_id,
    )
    trainer: transformers.Trainer = transformers.Trainer(
        model,
        arguments,
        train_dataset=examples[held_out:],
        eval_dataset=examples[:held_out],
        callbacks=[federate],
    )
    trainer.train()
    model.merge_and_unload().save_pretrained(result)
    tokenizer.save_pretrained(result)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worker_id", type=int)
    parser.add_argument("text", type=Path)
    parser.add_argument("result", type=Path)
    main(**vars(parser.parse_args()))
