"""A JANI model, rewritten so that Storm reads it as the JANI specification defines it.

Storm gives -4 % 2 = 2, pow(-1, 2) = -1 and sgn(-1) = 0, and takes 7/2 for an integer. It pays a
reward in locations and on edges whatever the properties say, and needs its initial value to be 0.
"""

import json
from collections.abc import Iterator
from typing import Any

from returnci.core.errors import InputError, quote

Node = dict[str, Any]
# The reward is the sum of these two: how far it is from its initial value, and that value.
PARTS = ("returnci_assigned", "returnci_initial")
_ARITHMETIC = ("+", "-", "*", "/", "min", "max", "abs", "ite")


def parsed(text: str) -> Node:
    model: Node = json.loads(text, object_hook=_as_defined)
    _check_integers(model)
    return model


def _operation(op: str, left: Any, right: Any) -> Node:
    return {"op": op, "left": left, "right": right}


def _if_negative(value: Any, then: Any, otherwise: Any) -> Node:
    return {"op": "ite", "if": _operation("<", value, 0), "then": then, "else": otherwise}


def _as_defined(node: Node) -> Node:
    match node:
        case {"op": "%", "right": divisor}:
            return _operation("%", node, divisor)
        case {"op": "/", "left": left}:
            return node | {"left": _operation("*", left, 1.0)}
        case {"op": "sgn", "exp": value}:
            return _if_negative(value, -1, node)
        case {"op": "pow", "left": base, "right": exponent}:  # as in the PRISM language
            size = _if_negative(base, _operation("-", 0, base), base)
            sign = _operation("pow", _if_negative(base, -1.0, 1.0), exponent)
            return _operation("*", node | {"left": size}, {"op": "floor", "exp": sign})
    return node


def _nodes(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, dict | list):
        for child in tree.values() if isinstance(tree, dict) else tree:
            yield from _nodes(child)


def _check_integers(model: Node) -> None:
    """Storm would cut the fraction off a quotient that is assigned to an integer."""
    variables = (each for node in _nodes(model) for each in node.get("variables", []))
    integers = [each["name"] for each in variables if not each.get("transient")]
    for node in _nodes(model):
        if node.get("ref") in integers and _is_quotient(node["value"]):
            raise ValueError(f"a quotient is no integer, as {node['ref']} is: use floor or ceil")


def _is_quotient(value: Any) -> bool:
    if not isinstance(value, dict) or value.get("op") not in _ARITHMETIC:
        return False
    return value["op"] == "/" or any(map(_is_quotient, value.values()))


def transient(model: Node, boolean: bool) -> list[str]:
    """The labels, or else the rewards."""
    found = [each for each in model.get("variables", []) if each.get("transient")]
    return [each["name"] for each in found if (each["type"] == "bool") == boolean]


def fold_rates(model: Node) -> None:
    """Multiply each destination's probability by its edge's rate, as in the PRISM language."""
    if model["type"] == "ctmc":  # Storm pays nothing in a location that no edge leaves.
        for automaton in model["automata"]:
            names = [each["name"] for each in automaton["locations"]]
            automaton["edges"] += [
                {"location": x, "destinations": [{"location": x}]} for x in names
            ]
    for edge in (each for automaton in model["automata"] for each in automaton["edges"]):
        for each in edge["destinations"] if (rate := edge.pop("rate", None)) else ():
            chance = each.get("probability", {"exp": 1})["exp"]
            each["probability"] = {"exp": _operation("*", rate["exp"], chance)}


def add_parts(model: Node, reward: str, file: str) -> None:
    """Add the variables PARTS. The reward's own variable stays, as others may read it."""
    initial = next(each["initial-value"] for each in model["variables"] if each["name"] == reward)
    assigned = {
        moment: [
            (node[key], each)
            for node in _nodes(model["automata"])
            for each in node.get(key, [])
            if each["ref"] == reward
        ]
        for moment, key in (("exit", "transient-values"), ("steps", "assignments"))
    }
    used = {moment for moment in assigned if assigned[moment]} or {"steps"}
    properties = _nodes(model.get("properties"))
    ways = [
        set(x["accumulate"]) for x in properties if x.get("exp") == reward and "accumulate" in x
    ]
    # With no delays, `time` accumulates nothing. With them, a location pays for each unit of time.
    if model["type"] == "ctmc":
        if initial != 0 or any("exit" in each for each in ways):
            raise ValueError("in a CTMC, a reward must start at 0 and accumulate `time` or `steps`")
        ways = [{"exit" if way == "time" else way for way in each} for each in ways]
    stated = {frozenset(each) & (used if initial == 0 else set(assigned)) for each in ways if each}
    if len(stated) > 1:
        problem = f"the properties of {file} accumulate {quote(reward)} in different ways."
        raise InputError(f"{problem} Keep those with the `accumulate` that you mean.", "model")
    moments = stated.pop() if stated else used
    for assignments, each in (pair for moment in moments for pair in assigned[moment]):
        change = each["value"] if initial == 0 else _operation("-", each["value"], initial)
        assignments.append(each | {"ref": PARTS[0], "value": change})
    first = model["system"]["elements"][0]["automaton"]
    always = {"ref": PARTS[1], "value": _operation("*", initial, len(moments))}
    for location in {each["name"]: each for each in model["automata"]}[first]["locations"]:
        location.setdefault("transient-values", []).append(always)
    model["variables"] += [
        {"name": name, "type": "real", "transient": True, "initial-value": 0} for name in PARTS
    ]
