"""Writes a config as Python source."""

import math
from collections.abc import Mapping
from keyword import iskeyword
from typing import Any

LINE_WIDTH = 110


def format_config(config: Mapping[str, Any]) -> str:
    """Return the source of a config file that mmengine reads back as `config`."""
    return ''.join(f'{name} = {_format_value(value, "", len(name) + 3)}\n' for name, value in config.items())


def _format_value(value: Any, indent: str, prefix_width: int = 0) -> str:
    inner_indent = indent + '    '
    if isinstance(value, Mapping) and all(map(_is_keyword_argument, value)):
        items = [f'{key}={_format_value(item, inner_indent, len(key) + 1)}' for key, item in value.items()]
        opening, closing = 'dict(', ')'
    elif isinstance(value, Mapping):
        items = [
            f'{_format_value(key, inner_indent)}: {_format_value(item, inner_indent)}'
            for key, item in value.items()
        ]
        opening, closing = '{', '}'
    elif isinstance(value, list | tuple):
        items = [_format_value(item, inner_indent) for item in value]
        opening, closing = '[]' if isinstance(value, list) else '()'
    elif isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    else:
        # mmengine substitutes `{{ ... }}` anywhere in a file, inside strings too.
        return repr(value).replace('{', r'\x7b')
    line = opening + ', '.join(items) + ',' * (opening == '(' and len(items) == 1) + closing
    if '\n' not in line and len(indent) + prefix_width + len(line) < LINE_WIDTH:
        return line
    return '\n'.join([opening, *(f'{inner_indent}{item},' for item in items), indent + closing])


def _is_keyword_argument(key: Any) -> bool:
    return isinstance(key, str) and key.isascii() and key.isidentifier() and not iskeyword(key)
