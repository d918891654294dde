"""Records the calls that a subject's own text makes, with what each was given and what happened inside it."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from ...oracle.comparisons import Comparisons
from ...oracle.tape import COPIES, Provenance, Version, Writer, history, is_plain, traits
from ...util.callers import user_stack
from ...util.tensors import unobserved
from .harness import tensors_of
from .runs import Call, Operand, Site, Table
from .words import BACKWARD, COMPARES, CONSTANTS, DRAWS

_REPEATS = 4  # executions of one site that are kept, besides those that launch
_SCALARS = (bool, int, float, str, type(None))


class Probes:
    """Stands around each call of an instrumented script. `survey` asks for all that variations are made from."""

    def __init__(self, comparisons: Comparisons, survey: bool) -> None:
        self._comparisons, self._tape, self._survey = comparisons, comparisons.tape, survey
        self.calls: list[Call] = []
        self.open: list[tuple[Call, list[torch.Tensor]]] = []  # the calls under way, with their tensors
        self._counts: collections.Counter[Site] = collections.Counter()
        self._built: list[torch.nn.Module] = []
        self._drawn: dict[Version, Site] = {}

    def __call__(self, site: Site, function: Any, is_subscript: bool, is_wrapper: bool) -> Any:
        if torch.compiler.is_compiling():
            return function
        return functools.partial(self._call, site, function, is_subscript, is_wrapper)

    def note(self, event: str) -> None:
        for call, _ in self.open:
            setattr(call, event, getattr(call, event) + 1)

    def _call(
        self, site: Site, function: Any, is_subscript: bool, is_wrapper: bool, /, *args: Any, **kwargs: Any
    ) -> Any:
        call = Call(site, self.open[-1][0] if self.open else None, _torchs_name(function))
        call.is_launch = is_subscript and "triton" in str(getattr(function, "__module__", ""))
        tensors = tensors_of((args, kwargs))
        self._counts[site] += 1
        kept = self._counts[site] <= _REPEATS or not call.function
        with unobserved():
            before = [self._version_of(tensor) for tensor in tensors]
            if kept:
                self._describe(call, function, args, kwargs, tensors)
        self.calls += [call] * kept
        self.open.append((call, tensors))
        if call.function in DRAWS:
            self.note("draws")
        if call.function in BACKWARD:
            self.note("differentiates")
        try:
            result = function(*args, **kwargs)
        except BaseException:
            call.raised = True
            raise
        else:
            if self._survey and not (call.function or call.launches or call.compares or tensors_of(result)):
                self.compare(function, tensors)
        finally:
            self.open.pop()
        with unobserved():
            self._conclude(call, function, result)
            changed = [self._version_of(tensor) is not version for tensor, version in zip(tensors, before)]
            call.tensors = [dataclasses.replace(each, written=w) for each, w in zip(call.tensors, changed)]
        if is_wrapper and not call.launches:  # it returned early, and its results are to be compared all the same
            nobody = Writer("the wrapper", (1, 1, 1), user_stack(), -1, None)
            for version in filter(None, map(self._version_of, tensors_of(result))):
                version.origin = version.origin or Provenance(frozenset(), 0.0, nobody)
        if call.launches and not (call.compares or call.differentiates):
            for version in filter(None, before):
                version.given = True  # so a reference in float64 starts from it, though the kernel got a copy
        return result

    def compare(self, function: Any, tensors: list[torch.Tensor]) -> None:
        """Notes a comparison that a function made in a way of its own, such as by correlation."""
        if (
            len(tensors) == 2
            and tensors[0].shape == tensors[1].shape
            and COMPARES.search(getattr(function, "__name__", ""))
        ):
            with unobserved():
                pair = self._comparisons.pair(*tensors)
            if pair is not None:
                self._comparisons.look(pair)

    def _version_of(self, tensor: torch.Tensor) -> Version | None:
        with unobserved():
            return self._tape.ref(tensor).version if is_plain(tensor) else None

    def _describe(self, call: Call, function: Any, args: Any, kwargs: dict[str, Any], tensors: list[Any]) -> None:
        named, call.defaults = _bound(function, args, kwargs)
        names = {id(x): name for name, value in reversed(named.items()) for x in tensors_of(value)}
        traced = self._survey and (not call.function or call.function in BACKWARD)
        call.tensors = [self._operand(names.get(id(x), ""), x, traced) for x in tensors]
        for name, value in named.items():
            items = value if isinstance(value, list | tuple) else [value]
            if all(isinstance(item, _SCALARS) for item in items):
                call.scalars[name] = tuple(items) if items is value else value
        owner = getattr(function, "__self__", function)
        if not call.function and not inspect.isroutine(owner) and not isinstance(owner, type | ModuleType):
            held = {name: value for name, value in getattr(owner, "__dict__", {}).items() if name != "_parameters"}
            call.remembers = bool(tensors_of(held))
        if isinstance(owner, torch.nn.Module) and hasattr(owner, "_modules") and not call.function:
            call.module = id(owner)
            state = [*owner.named_parameters(), *owner.named_buffers()]
            call.state = [self._operand(name, x, traced) for name, x in state]

    def _conclude(self, call: Call, function: Any, result: Any) -> None:
        results = tensors_of(result)
        call.results = [self._operand("", x, False) for x in results[:8]]
        if call.function in DRAWS | CONSTANTS and results and (version := self._version_of(results[0])):
            self._drawn[version] = call.site
        if self._survey and isinstance(result, torch.nn.Module) and isinstance(function, type):
            call.module = id(result)
            self._built.append(result)  # so that no other module gets its identity
            call.builds = {name: tuple(x.shape) for name, x in result.named_parameters()}
        if self._survey and not call.function and (call.launches or call.defaults or call.scalars):
            call.source = _source(type(function) if isinstance(function, torch.nn.Module) else function)

    def _operand(self, name: str, tensor: torch.Tensor, traced: bool) -> Operand:
        table, draws = None, dict[Site, bool]()
        if is_plain(tensor) and tensor.dtype in (torch.int32, torch.int64) and 0 < tensor.numel() <= 1 << 20:
            flat = tensor.detach().flatten()
            table = Table(int(flat.min()), int(flat.max()), int(flat.sum()), bool((flat[1:] >= flat[:-1]).all()))
        if traced and (version := self._version_of(tensor)):
            versions = list(history(version))
            as_drawn = all(v in self._drawn or (v.step and traits(v.step.func).name in COPIES) for v in versions)
            draws = {self._drawn[v]: as_drawn for v in versions if v in self._drawn}
        dtype = str(tensor.dtype).removeprefix("torch.")
        shape = () if tensor.is_nested else tuple(tensor.shape)
        return Operand(name, shape, dtype, tensor.requires_grad, False, table, tuple(sorted(draws.items())))


def _torchs_name(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    home = getattr(function, "__module__", None) or ""
    own = isinstance(owner, torch.Tensor) or (inspect.isroutine(function) and home.partition(".")[0] == "torch")
    name = str(getattr(function, "__name__", "")) if own else ""
    return "" if isinstance(owner, type) or name.startswith("_") else name  # such as `Function.apply`


def _bound(function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Gives the arguments by name, and the plain defaults of the parameters that got none."""
    named = {**{f"argument {i + 1}": value for i, value in enumerate(args)}, **kwargs}
    target: Callable[..., Any] = function.forward if isinstance(function, torch.nn.Module) else function
    try:
        signature = inspect.signature(target)
        given = signature.bind(*args, **kwargs).arguments
    except (TypeError, ValueError):
        return named, {}
    parameters = signature.parameters.values()
    left = {p.name: p.default for p in parameters if p.name not in given and isinstance(p.default, _SCALARS)}
    left = {name: value for name, value in left.items() if signature.parameters[name].kind.name != "POSITIONAL_ONLY"}
    starred = any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) and p.name in given for p in parameters)
    return named if starred else dict(given), left


def _source(function: Any) -> str:
    with contextlib.suppress(OSError, TypeError):
        owner = getattr(function, "__self__", None)
        return inspect.getsource(owner if isinstance(owner, type) else function)
    return ""
