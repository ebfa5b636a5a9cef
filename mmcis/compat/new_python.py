"""Restores `pkgutil.find_loader` for mmengine and mmcv. Python 3.14 removed it."""

import pkgutil
from importlib.util import find_spec


def restore_find_loader() -> None:
    vars(pkgutil).setdefault('find_loader', _find_loader)


def _find_loader(name: str) -> object:
    spec = find_spec(name)
    return spec.loader if spec else None
