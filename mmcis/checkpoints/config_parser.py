"""Parses the config text in a checkpoint without running it."""

import ast
import math
from collections.abc import Mapping
from typing import Any

from mmcis.checkpoints.storage import Placeholder

MAX_CHARACTERS = 1_000_000
MAX_COPIED_KEYS = 100


def parse_config(text: Any) -> dict[str, Any] | None:
    """Return the variables that `text` assigns. Any value but a literal or a variable is a `Placeholder`.

    Returns None if the text is not a complete config that consists only of assignments.
    """
    if not isinstance(text, str) or len(text) > MAX_CHARACTERS:
        return None
    variables: dict[str, Any] = {}
    try:
        for statement in ast.parse(text).body:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=value) if name != '_base_':
                    variables[name] = _evaluate_node(value, variables)
                case _:
                    return None
    except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        return None
    return variables


def _evaluate_node(node: ast.expr, variables: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.Name(id=name):
            return variables.get(name, math.inf if name == 'inf' else Placeholder())
        case ast.List(elts=items):
            return [_evaluate_node(item, variables) for item in items]
        case ast.Tuple(elts=items):
            return tuple(_evaluate_node(item, variables) for item in items)
        case ast.Dict(keys=keys, values=items) if all(isinstance(key, ast.Constant) for key in keys):
            return {key.value: _evaluate_node(item, variables) for key, item in zip(keys, items, strict=True)}  # type: ignore[union-attr]
        case ast.Call(func=ast.Name(id='dict'), args=[] | [_] as arguments, keywords=keywords):
            result: dict[Any, Any] = {}
            for key, item in [*((None, item) for item in arguments), *((k.arg, k.value) for k in keywords)]:
                value = _evaluate_node(item, variables)
                if key is None and not (isinstance(value, dict) and len(value) <= MAX_COPIED_KEYS):
                    return Placeholder()
                result |= value if key is None else {key: value}
            return result
    return Placeholder()
