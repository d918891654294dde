"""Watches the unedited script: its launches, who made them, and what they read and wrote."""

from __future__ import annotations

import inspect
import linecache
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np
import torch

from ...machine.access import Access
from ...machine.events import Listener
from ...mockgpu.inductor.graphs import is_generated
from ...model.launch import Launch, tensor_of
from ...model.outcome import Array
from ...model.source import ORIGINS, Place
from ...oracle.tape import layout
from ...oracle.writers import offsets
from ...toolchain.compiler import Compiled
from ...util.callers import is_machinery
from .clues import Input, clues
from .observations import Call, Caller, Observations, Tensor, Traffic
from .widening import rounding_lines

_LARGEST = 1 << 24  # elements whose reading is followed
_COPIED, _INPUTS = 1 << 20, 64  # the most elements of an input that is kept, and the most inputs


@dataclass
class _Reads:
    read: Array  # by element of the storage
    written: bool = False


@dataclass
class _Given:
    call: Call
    name: str
    values: Array
    layout: tuple[Any, Any, int]
    reads: _Reads | None = None


class Observer(Listener):
    """Collects the Observations of one run."""

    def __init__(self) -> None:
        self._calls: dict[Any, Call] = {}
        self._float_lines: dict[Place, None] = {}
        self._by_storage: weakref.WeakKeyDictionary[Any, _Reads] = weakref.WeakKeyDictionary()
        self._inputs: dict[Any, _Given] = {}  # of each kernel's last launch with these shapes

    def launching(self, launch: Launch, compiled: Compiled) -> None:
        # Inductor copies a user's kernel, and only an edit of the original lasts.
        functions = [(ORIGINS.get(place) or [place])[0] for place in compiled.spec.sources.files.values()]
        callers = [Caller((f.f_code.co_filename, f.f_lineno), _variables(f.f_locals)) for f in _frames(functions[0][0])]
        constants = frozenset(param.name for param in launch.kernel.params if param.is_constexpr)
        call = Call(launch.name, functions, {name: _plain(v) for name, v in launch.args.items()}, constants, callers)
        call.generated = is_generated(launch)
        key = (
            functions[0],
            tuple(caller.place for caller in callers),
            str([call.arguments[c] for c in sorted(constants)]),
        )
        self._call, self._compiled = self._calls.setdefault(key, call), compiled
        self._float_lines.update(dict.fromkeys(rounding_lines(compiled)))
        self._tensors = launch.tensors()
        self._given: dict[str, _Given | None] = {}

    def _keep(self, name: str) -> _Given | None:
        """Copies an input when it is first loaded."""
        tensor = self._tensors.get(name)
        if tensor is None or not 0 < tensor.numel() <= _COPIED or tensor.is_complex():
            return None
        try:
            values = tensor.detach().to(torch.float64, copy=True).numpy()
        except (RuntimeError, TypeError):  # a packed type
            return None
        self._call.given_nan |= bool(np.isnan(values).any())
        key = self._call.kernel, name, values.shape
        self._inputs.pop(key, None)
        given = self._inputs[key] = _Given(self._call, name, values, layout(tensor))
        if len(self._inputs) > _INPUTS:
            del self._inputs[next(iter(self._inputs))]
        return given

    def on_access(self, access: Access) -> None:
        view, place = access.view, self._compiled.place(access.op)
        traffic = self._call.traffic.setdefault(view.name, Traffic())
        lines = traffic.loads if access.kind == "load" else traffic.stores
        lines += [place] * (place not in lines)
        if view.name not in self._given:
            self._given[view.name] = self._keep(view.name) if access.kind == "load" else None
        storage, count = view.allocation.storage, view.allocation.size // view.itemsize
        if storage is None or count > _LARGEST or access.itemsize != view.itemsize:
            return
        if storage not in self._by_storage:
            self._by_storage[storage] = _Reads(np.zeros(count, np.bool_))
        reads = self._by_storage[storage]
        if access.kind != "load":
            reads.written = True
        elif len(reads.read) == count:
            if given := self._given[view.name]:
                given.reads = reads
            access.scatter(reads.read, np.ones((1, 1, 1), np.bool_))

    def observations(self, wrong: Array | None = None) -> Observations:
        """`wrong` marks the wrong elements of the comparison that is to be explained."""
        calls = [call for call in self._calls.values() if call.callers]
        inputs = [_input(given) for given in self._inputs.values() if not given.call.generated]
        files = {file for call in calls for file, _ in (*call.functions, *(caller.place for caller in call.callers))}
        texts = {file: text for file in sorted(files) if (text := "".join(linecache.getlines(file)))}
        return Observations(calls, clues(inputs, wrong), list(self._float_lines), texts)


def _input(given: _Given) -> Input:
    reads = given.reads
    read = reads.read[offsets(*given.layout)] if reads and not reads.written else None
    return Input(given.name, given.values, given.call.traffic[given.name].loads, read)


def _frames(kernel_file: str) -> Iterator[FrameType]:
    """Yields the user's own frames, and those of the library that the kernel belongs to."""
    library = kernel_file.partition("-packages/")[2].partition("/")[0]
    frame, generated = inspect.currentframe(), {"<string>", *(file for file, _ in ORIGINS)}
    while frame is not None:
        file = frame.f_code.co_filename
        if (
            not is_machinery(file)
            and file not in generated
            and file.partition("-packages/")[2].partition("/")[0] in ("", library)
        ):
            yield frame
        frame = frame.f_back


def _variables(found: dict[str, Any]) -> dict[str, Any]:
    """Gives a frame's variables, with what an autograd function keeps on its context."""
    kept = {f"ctx.{name}": value for name, value in getattr(found.get("ctx"), "__dict__", {}).items()}
    plain = {name: _plain(value) for name, value in {**found, **kept}.items() if name[:1].isalpha()}
    return {name: value for name, value in plain.items() if value is not None and not isinstance(value, str)}


def _plain(value: Any) -> Any:
    if isinstance(value, torch.Tensor | tuple) or hasattr(value, "block_shape"):
        if (tensor := tensor_of(value)) is None:
            return tuple(map(_plain, value))
        if tensor.layout != torch.strided:
            return None
        dtype, address = str(tensor.dtype).removeprefix("torch."), tensor.data_ptr()
        return Tensor(tuple(tensor.shape), tuple(tensor.stride()), dtype, tensor.is_contiguous(), address)
    return value if value is None or type(value) in (bool, int, float, str) else type(value).__name__
