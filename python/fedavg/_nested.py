"""Arrays in lists, dicts and JAX's trees."""

from __future__ import annotations

import sys
from typing import Any, Callable, Iterator, Mapping, MutableMapping, Tuple

Path = Tuple[Any, ...]


def _open(node: Any) -> tuple[dict[Any, Any], Callable[[dict[Any, Any]], Any]] | None:
    """Its children, and the way to make another of its kind; or None for a leaf."""
    kind: Any = type(node)
    if isinstance(node, list):
        return dict(enumerate(node)), lambda new: list(new.values())
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return dict(zip(node._fields, node)), lambda new: kind(**new)
    if isinstance(node, tuple):
        return dict(enumerate(node)), lambda new: tuple(new.values())
    if isinstance(node, Mapping):
        return dict(node), dict if isinstance(node, dict) else kind
    trees = sys.modules.get("jax.tree_util")
    if node is None or not trees or trees.all_leaves([node]):
        return None
    pairs, shape = trees.tree_flatten_with_path(node, is_leaf=lambda child: child is not node)
    children = {trees.keystr(path, simple=True): child for path, child in pairs}
    return children, lambda new: shape.unflatten(new.values())


def is_nested(value: Any) -> bool:
    return _open(value) is not None


def leaves(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """As in JAX, None is no leaf."""
    if opened := _open(tree):
        for key, child in opened[0].items():
            yield from leaves(child, (*path, key))
    elif tree is not None:
        yield path, tree


def rebuilt(
    tree: Any, change: Callable[[Path, Any], Any], in_place: bool = False, path: Path = ()
) -> Any:
    """With each leaf changed. `in_place` reuses the containers that can be written to."""
    if not (opened := _open(tree)):
        return None if tree is None else change(path, tree)
    children, make = opened
    new = {key: rebuilt(child, change, in_place, (*path, key)) for key, child in children.items()}
    if not in_place or not isinstance(tree, (list, MutableMapping)):
        return make(new)
    for key, child in new.items():
        tree[key] = child
    return tree
