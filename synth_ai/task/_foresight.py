"""Telling from an app's code that it runs commands, before any model call is paid for."""

import dis
import inspect
import itertools
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_METHODS = frozenset({"exec", "exec_sync"})


def runs_commands(function: Any) -> bool:
    """Whether it, or the user's code that it names, plainly calls `episode.exec`.

    The object must go by the name of the function's third parameter, or by `episode`, since
    database sessions and containers have an `exec` too.
    """
    receivers = {"episode", "_episode", *list(inspect.signature(function).parameters)[2:3]}
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    pending, seen = [function], set()
    while pending:
        each = pending.pop()
        if id(each) in seen:
            continue
        seen.add(id(each))
        if type(each) in (MethodType, staticmethod, classmethod, partial):
            pending.append(each.func if type(each) is partial else each.__func__)
        elif issubclass(type(each), type):
            pending += [value for base in each.__mro__[:-1] for value in vars(base).values()]
        elif type(each) is FunctionType:
            pending.append(vars(each).get("__wrapped__"))
            top = str(each.__module__).partition(".")[0]
            if top != package and (
                top == "synth_ai" or each.__code__.co_filename.startswith(libraries)
            ):
                continue
            codes = list(_codes(each.__code__))
            if any(_calls_exec(code, receivers) for code in codes):
                return True
            pending += _named_by(each, {name for code in codes for name in code.co_names})
    return False


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _calls_exec(code: CodeType, receivers: set[str]) -> bool:
    if _METHODS.isdisjoint(code.co_names):
        return False
    steps = (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    return any(
        step.opname in ("LOAD_ATTR", "LOAD_METHOD")
        and step.argval in _METHODS
        and before.argrepr.rpartition(" ")[2] in receivers  # One instruction may load two names.
        for before, step in itertools.pairwise(steps)
    )


def _named_by(function: FunctionType, names: set[str]) -> list[Any]:
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # It is still empty.
            used.append(cell.cell_contents)
    return used + [vars(it).get(name) for it in used if type(it) is ModuleType for name in names]
