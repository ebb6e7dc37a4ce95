"""From torch.export's program to the graph of docs/graph.md."""

from __future__ import annotations

import dataclasses
import math
import operator
import re
from typing import Any, Mapping

import torch
from torch import Tensor, fx, nn
from torch.utils._pytree import tree_leaves, tree_map

from .._network import TENSOR_KEYS, Node
from . import arithmetic, layers
from .builder import Builder, Ids, Stored, Unsupported, engine_shape, nodes_of

_MAX_BLOCKS = 256
_COUNTER = "num_batches_tracked"

# These only move values, so they are run on the ids.
_MOVES = re.compile(
    "alias|broadcast_to|channel_shuffle|chunk|clone|contiguous|expand(_as)?|flatten|flip|movedim"
    "|index(_select)?|narrow|permute|pixel_(un)?shuffle|repeat(_interleave)?|reshape(_as)?|roll"
    "|select|slice|split(_with_sizes)?|(un)?squeeze|swapaxes|t|tensor_split|tile|transpose|unbind"
    "|unflatten|view(_as)?"
).fullmatch
_JOINS = ["cat", "concat", "concatenate", "stack", "copy"]
_CASTS = ["to", "type_as"]
_OTHERS = {*_JOINS, *_CASTS, *layers.OPERATORS, *arithmetic.OPERATORS}


@dataclasses.dataclass
class Refused:
    """A value that the engine cannot compute. That matters only if the output depends on it."""

    reasons: list[str]

    def __str__(self) -> str:
        return "; ".join(self.reasons[:5])


def _module_of(node: fx.Node) -> tuple[str, str]:
    path, kind = [("", ""), *node.meta.get("nn_module_stack", {}).values()][-1]
    return path, kind.rpartition(".")[2]


def _operator_of(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def _is_region(node: fx.Node) -> bool:
    return isinstance(node.target, torch._ops.HigherOrderOperator)


def describe(node: fx.Node) -> str:
    path, kind = _module_of(node)
    return f"{_operator_of(node)} in {f'{path} ({kind})' if path else 'forward()'}"


def _arguments(node: fx.Node, values: Mapping[fx.Node, Any]) -> tuple[Any, Any]:
    args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
    return [list(arg) if isinstance(arg, list) else arg for arg in args], dict(kwargs)


class Translator:
    def __init__(self, model: nn.Module, state: dict[str, Tensor], ties: dict[str, str]) -> None:
        self._model, self._state, self._ties = model, state, ties

    def translate(self, program: Any, shape: tuple[int, ...]) -> dict[str, Any]:
        g = self._builder = Builder(shape)
        values: dict[fx.Node, Any] = {}
        targets = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs}
        *nodes, output = program.graph.nodes
        last_uses = {
            source: node for node in program.graph.nodes for source in node.all_input_nodes
        }
        for node in nodes:
            if node.op != "call_function":
                values[node] = node.name in targets and self._input(program, targets[node.name])
                continue
            g.labels = {"name": _module_of(node)[0] or node.name, "block": self._block(node)}
            values[node] = self._step(node, *_arguments(node, values))
            for source in (source for source in node.all_input_nodes if last_uses[source] is node):
                del values[source]
        results = tree_leaves(_arguments(output, values))
        if len(results) != 1:
            raise Unsupported(f"it gives {len(results)} results, and the engine takes one tensor")
        if isinstance(results[0], Refused):
            raise Unsupported(results[0])
        return self._finish(shape, results[0])

    def _input(self, program: Any, name: str | None) -> Any:
        if name is None:
            return self._builder.input
        name = self._ties.get(name, name)
        if name in self._state:
            return Stored(name, tuple(self._state[name].shape))
        constant = {**program.state_dict, **program.constants}[name]
        if constant.requires_grad:
            raise Unsupported(f"{name} is trained, but state_dict() leaves it out")
        return constant.detach().clone()

    def _block(self, node: fx.Node) -> str:
        steps = _module_of(node)[0].split(".")
        lists = nn.Sequential, nn.ModuleList, nn.ModuleDict
        return ".".join(steps[: 2 if isinstance(self._model._modules.get(steps[0]), lists) else 1])

    def _step(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        if node.target is operator.getitem:
            return args[0] if isinstance(args[0], Refused) else args[0][args[1]]
        name = _operator_of(node)
        in_place = name.endswith("_") and not name.endswith("__")
        name, target = name[: -1 if in_place else None], args[0] if in_place else None
        if name.startswith("_assert") or (name == "add" and _is_counter(target)):
            return target
        if self._builder.is_stored(target):
            raise Unsupported(f"{describe(node)}: it changes a parameter or a buffer")
        try:
            result = self._result(node, name, args, kwargs)
        except Exception as failure:  # ATen has overloads that the tables do not foresee.
            is_ours = isinstance(failure, Unsupported)
            reason = str(failure) if is_ours else f"the engine lacks this form of it ({failure})"
            earlier = _reasons(args)
            is_known = any(reason in said and said.startswith(name) for said in earlier)
            result = Refused(earlier + [f"{describe(node)}: {reason}"] * (not is_known))
        if isinstance(result, Refused) and (in_place or _is_region(node)):
            raise Unsupported(result)  # What it writes to may be read under another name.
        return target.copy_(result) if isinstance(target, Ids) else result

    def _result(self, node: fx.Node, name: str, args: Any, kwargs: Any) -> Any:
        g, function = self._builder, node.target
        made: Any = node.meta.get("val")
        if not isinstance(function, torch._ops.OpOverload):
            raise Unsupported("the engine lacks branches on values, autocast and no_grad()")
        if name.endswith("_like") or name.startswith("new_") or name.endswith("_as"):
            place = int(name.endswith("_as"))  # That argument gives only its shape.
            args[place] = torch.zeros(getattr(args[place], "shape", ()))
        given = tree_leaves((args, kwargs))
        varies = any(isinstance(x, (Ids, Stored, Refused, arithmetic.Mask)) for x in given)
        if not varies and torch.Tag.nondeterministic_seeded not in function.tags:
            return function(*args, **kwargs)
        if not _MOVES(name) and name not in _OTHERS:
            raise Unsupported("the engine lacks this operator")
        if _reasons(given):
            return Refused(_reasons(given))
        if name not in ("mul", "div") and any(isinstance(x, arithmetic.Mask) for x in given):
            raise Unsupported("a random mask can only be multiplied with")
        if name in _JOINS:
            if name == "copy" and not isinstance(args[0], Ids):
                raise Unsupported("it fills in a new tensor; use torch.cat")
            count = 2 if name == "copy" else 1
            return function(*tree_map(g.ids, args[:count]), *args[count:], **kwargs)
        if _MOVES(name):
            if any(isinstance(x, (Ids, Stored)) for x in given[1:]):
                raise Unsupported("its indices are computed, or are in the state dict")
            return function(g.ids(args[0]), *args[1:], **kwargs)
        first = tree_leaves(made)[0]
        if first.dtype != torch.float32:
            raise Unsupported(f"it gives {first.dtype}, and the engine has only float32")
        if name in _CASTS:
            return args[0]
        for spec in function._schema.arguments[len(args) :]:
            args.append(kwargs.get(spec.name, spec.default_value))
        if name in layers.OPERATORS:
            result = layers.OPERATORS[name](g, tuple(first.shape), *args)
        else:
            result = arithmetic.OPERATORS[name](g, *args)
        if isinstance(result, Ids) and not (name.endswith("dropout") and result is args[0]):
            # With PyTorch's strides, the same calls give views as in PyTorch.
            room = torch.empty_strided(first.shape, first.stride(), dtype=torch.int64)
            result = room.as_subclass(Ids).copy_(result)
        if made is not first:
            return result, Refused([f"{describe(node)}: the engine does not give its indices"])
        return result

    def _finish(self, shape: tuple[int, ...], result: Any) -> dict[str, Any]:
        g = self._builder
        result = g.ids(result)
        graph = {"version": 1, "input": list(shape), "output": list(result.shape[1:])}
        if len(shape) > 3 or result.dim() > 4:
            raise Unsupported("an example and its result may have at most three axes")
        whole = engine_shape(result.shape[1:])
        try:
            last = g.place(result, whole)
        except Unsupported:
            raise Unsupported("its result mixes examples, or lacks their axis") from None
        if g.nodes[last].get("function") in ("softmax", "log_softmax"):
            graph["ending"], last = g.nodes[last]["function"], g.nodes[last]["sources"][0]
        elif all(g.nodes[node].get("function") == "sigmoid" for node in nodes_of(result)):
            graph["ending"], last = "sigmoid", g.place(g.before(result), whole)
        nodes = _live(g.nodes, last)
        for node in nodes:
            if node.get("function") in ("softmax", "log_softmax"):
                raise Unsupported(f"{node['function']} in {node['name']}: it can only come last")
            if node["op"] == "batch_norm" and "mean" in node and not node["frozen"]:
                counter = node["mean"].replace("running_mean", _COUNTER)
                node.update({"count": counter} if _is_count(counter, self._state) else {})
        graph.update(blocks=_number_blocks(nodes), tensors=self._tensors(nodes), nodes=nodes)
        return {**graph, "ties": self._ties} if self._ties else graph

    def _tensors(self, nodes: list[Node]) -> list[dict[str, Any]]:
        used = {node[key]: key for node in nodes for key in TENSOR_KEYS if key in node}
        roles = {name: "fixed" for name in self._state if name not in used}
        for name, key in used.items():
            is_trained = self._state[name].requires_grad
            roles[name] = "parameter" if is_trained else "fixed"
            roles.update({name: "statistic"} if key in ("mean", "variance") else {})
        roles.update({name: "counter" for name in roles if _is_count(name, self._state)})
        return [{"name": n, "shape": list(self._state[n].shape), "role": roles[n]} for n in roles]


def _is_counter(value: Any) -> bool:
    return isinstance(value, Stored) and value.name.endswith(_COUNTER)


def _is_count(name: str, state: Mapping[str, Tensor]) -> bool:
    return name.endswith(_COUNTER) and name in state and math.prod(state[name].shape) == 1


def _reasons(values: Any) -> list[str]:
    refused = [value for value in tree_leaves(values) if isinstance(value, Refused)]
    return list(dict.fromkeys(reason for value in refused for reason in value.reasons))


def _live(nodes: list[Node], last: int) -> list[Node]:
    live = {last}
    for index in range(last, 0, -1):
        live.update(nodes[index]["sources"] if index in live else ())
    places = {index: place for place, index in enumerate(sorted(live))}
    return [{**nodes[i], "sources": [places[s] for s in nodes[i]["sources"]]} for i in places]


def _number_blocks(nodes: list[Node]) -> list[str]:
    """A module that is called again, as one ReLU may be, stays in the block that has begun."""
    blocks: list[str] = []
    for node in nodes:
        if node["block"] and node["block"] not in blocks and len(blocks) < _MAX_BLOCKS:
            blocks.append(node["block"])
        node["block"] = max(0, len(blocks) - 1)
    return blocks or ["model"]
