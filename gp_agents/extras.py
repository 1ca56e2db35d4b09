"""Imports of optional dependencies."""

import importlib
from types import ModuleType


class MissingExtra(ImportError):
    """An optional dependency is not installed."""


def require(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"this needs the '{extra}' extra: run pip install '.[{extra}]' in a clone of gp-control"
        ) from error
