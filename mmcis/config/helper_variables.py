"""Tells a config file's helper variables from its settings. mmengine makes both top-level keys."""

import ast
import re

from mmengine.config import Config

#: `Config.text` is every inherited file, bases first, each after a line with its absolute path.
FILE_HEADER = re.compile(r'^((?:/|[A-Z]:\\).*\.(?:py|json|ya?ml))$', re.MULTILINE)


def find_helper_variables(cfg: Config) -> tuple[set[str], set[str]]:
    """Return the variables that `cfg`'s files read, and the unread ones that only its base files define.

    A variable that a child file assigns again must be read again, since the base has used the old value.
    """
    parts = ['.py', *FILE_HEADER.split(cfg.text or '')]
    sources = [text for path, text in zip(parts[::2], parts[1::2], strict=True) if path.endswith('.py')]
    read_names: set[str] = set()
    inherited_names: set[str] = set()
    assigned_names: set[str] = set()
    for module in map(ast.parse, sources):
        inherited_names |= assigned_names
        assigned_names, names = _scan_module(module)
        read_names = (read_names - assigned_names) | names
    return read_names, inherited_names - assigned_names - read_names


def _scan_module(module: ast.Module) -> tuple[set[str], set[str]]:
    """Return the names that `module` assigns, and those that it reads, imports or loops over."""
    assigned_names, names = set(), set()
    # `x = ...`, `x['key'] = ...` and `x.update(...)` write x.
    written_nodes = set()
    for node in ast.walk(module):
        if isinstance(node, ast.Assign):
            assigned_names |= {target.id for target in node.targets if isinstance(target, ast.Name)}
            written_nodes |= set(map(_get_root, node.targets))
        elif isinstance(node, ast.AnnAssign | ast.AugAssign):
            written_nodes.add(_get_root(node.target))
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            written_nodes.add(_get_root(node.value.func))
        elif isinstance(node, ast.Name) and node not in written_nodes:
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == '_base_':
            names.add(node.attr)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.update(re.findall(r'\{\{\s*_base_\.(\w+)', node.value))
    return assigned_names, names


def _get_root(node: ast.expr) -> ast.expr:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node
