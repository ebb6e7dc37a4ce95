"""A run's settings, for a script to read."""

from __future__ import annotations

import os
from typing import Any, Mapping

from ._native import Preview, make_options

were_read = False  # Then the script may honour keys that simulate() has no use for.


def settings(
    config: str | os.PathLike[str] | None = None, settings: Mapping[str, object] | None = None
) -> dict[str, Any]:
    """Every key's value, after what fedavg_launch sets or sweeps."""
    global were_read
    were_read = True
    keys = Preview(make_options(config, None, settings)).settings
    return {**keys, "tags": keys["tags"] or {}}
