"""Judges from the code that had yet to run whether an exception kept a script from more launches."""

from __future__ import annotations

import ast
import inspect
import traceback
from types import CodeType
from typing import Any

from ..model.source import Place
from ..oracle.conditions import still_to_run
from ..util.callers import is_users

_AUTOGRAD = ("backward", "grad", "gradcheck")


def may_have_launched_more(error: BaseException, launch_sites: set[Place]) -> bool:
    for frame, line in traceback.walk_tb(error.__traceback__):
        file, names = frame.f_code.co_filename, {**frame.f_globals, **frame.f_locals}
        for node in still_to_run((file, line)) if is_users(file) else ():
            if isinstance(node, ast.Call):
                attribute = getattr(node.func, "attr", "")
                if (
                    (file, node.lineno) in launch_sites
                    or isinstance(node.func, ast.Subscript)
                    or attribute in _AUTOGRAD
                ):
                    return True
                owner = names.get(getattr(getattr(node.func, "value", None), "id", ""))
                if inspect.ismodule(owner) and _leads_to_a_kernel(vars(owner).get(attribute), set()):
                    return True
            elif isinstance(node, ast.Name) and _leads_to_a_kernel(names.get(node.id), set()):
                return True
    return False


def _leads_to_a_kernel(value: Any, seen: set[int]) -> bool:
    if id(value) in seen:
        return False
    seen.add(id(value))
    kind = value if isinstance(value, type) else type(value)
    if any(base.__name__ == "KernelInterface" for base in kind.__mro__):
        return True
    if isinstance(value, staticmethod | classmethod):
        return _leads_to_a_kernel(value.__func__, seen)
    if inspect.isfunction(value):
        if not is_users(value.__code__.co_filename):
            return _leads_to_a_kernel(vars(value).get("__wrapped__"), seen)
        names = _names(value.__code__)
        reached = [value.__globals__.get(name) for name in names]
        reached += [vars(module).get(name) for module in reached if inspect.ismodule(module) for name in names]
    else:
        reached = [member for member in vars(kind).values() if inspect.isfunction(getattr(member, "__func__", member))]
    return any(_leads_to_a_kernel(other, seen) for other in reached)


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))
