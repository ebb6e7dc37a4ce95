"""What the sites must agree on, beside their tensors. It goes into the model's metadata, which
the library holds against that of the run."""

from __future__ import annotations

import json
from typing import Any, Mapping

from ._arrays import is_instance

# Of PEFT's settings, these do not change what an adapter's tensors mean.
_IDLE = [
    "base_model_name_or_path",
    "revision",
    "inference_mode",
    "peft_version",
    "auto_mapping",
    "runtime_config",
    "lora_dropout",
]


def _as_data(value: Any) -> Any:
    if isinstance(value, (set, frozenset)):
        return sorted(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"agree has a {type(value).__name__}; use numbers, text, lists and dicts")


def _as_number(text: str) -> float:
    return int(float(text)) if float(text).is_integer() else float(text)


def _spelt(value: Any) -> str:
    """Alike for 8 and 8.0."""
    data = json.loads(json.dumps(value, default=_as_data), parse_float=_as_number)
    return json.dumps(data, sort_keys=True, ensure_ascii=False)


def facts_of(model: Any, agree: Mapping[str, Any]) -> dict[str, str]:
    facts = {"agree": sorted(agree), **{f"agree.{name}": agree[name] for name in agree}}
    for layer in model.modules() if is_instance(model, "torch.nn", "Module") else ():
        for adapter, config in vars(layer).get("peft_config", {}).items():
            settings = config.to_dict().items()
            facts.update({f"peft.{adapter}.{k}": v for k, v in settings if k not in _IDLE})
    return {name: _spelt(value) for name, value in facts.items()}
