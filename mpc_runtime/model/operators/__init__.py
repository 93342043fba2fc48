"""The operators that a plan may name, with ONNX's names and attributes. Every module here registers its own."""

import importlib
import pkgutil

from mpc_runtime.model.operators.registry import OPERATORS, Operator, find_operator

__all__ = ["OPERATORS", "Operator", "find_operator"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
