"""Defines `Launch`: a kernel with its arguments, its grid and its options."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import math
import operator
import os
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ..util.errors import TilescopeError
from ..util.tensors import unobserved

# Given by keyword, these reach the compiler even if the kernel has a parameter of the same name.
_OPTIONS = (
    "num_warps", "num_stages", "num_ctas", "maxnreg", "enable_fp_fusion", "launch_pdl", "launch_cooperative_grid",
    "waves_per_eu", "matrix_instr_nonkdim", "kpack",
)  # fmt: skip

_signature = functools.lru_cache(maxsize=256)(inspect.signature)


@dataclass(frozen=True, eq=False)
class Launch:
    """What `kernel[grid](*args, **kwargs)` would start. Build one with `Launch.of`."""

    kernel: Any
    grid: tuple[int, int, int]
    args: Mapping[str, Any]
    options: Mapping[str, Any] = field(default_factory=dict)
    unwritten: frozenset[str] = frozenset()
    expected: Mapping[str, torch.Tensor] = field(default_factory=dict)
    compiled_for: Mapping[str, Any] | None = None  # through a compiled handle: the arguments that it was made for
    programs: tuple[int, ...] | None = None  # if only some of the grid's are to run, their numbers in order
    saved: Any = field(default=None, repr=False)  # the rest of the file that it was loaded from, with its outputs

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Launch:
        """Opens a launch that `tilescope save` wrote. The file holds code, which will run."""
        loaded: Launch = pkgutil.resolve_name("tilescope.saved.reading:load")(path)  # it needs the compiler's layer
        return loaded

    @classmethod
    def of(cls, kernel: Any, grid: Any, /, *args: Any, **kwargs: Any) -> Launch:
        """Keywords that are not parameters of the kernel, such as `num_warps`, are compiler options."""
        if not (hasattr(kernel, "src") and inspect.isfunction(getattr(kernel, "fn", None))):
            raise TilescopeError(
                f"a Launch needs a plain @triton.jit function, not {type(kernel).__name__}; "
                "call autotuned kernels inside `with tilescope.checking():`"
            )
        signature = _signature(kernel.fn)
        options = {name: kwargs.pop(name) for name in list(kwargs) if name not in signature.parameters}
        options |= {name: kwargs[name] for name in _OPTIONS if name in kwargs}
        try:
            given = _bound(signature, args, kwargs)
        except TypeError as error:
            raise TypeError(f"{kernel.fn.__name__}: {error}") from None
        sizes = [operator.index(size) for size in (grid(dict(given)) if callable(grid) else grid)]
        if not sizes:
            raise ValueError(f"{kernel.fn.__name__}: the grid is empty; it takes one to three sizes")
        x, y, z = [*sizes, 1, 1][:3]  # Triton ignores any further sizes too
        return cls(kernel, (x, y, z), given, {k: v for k, v in options.items() if v is not None})

    @property
    def name(self) -> str:
        return str(self.kernel.fn.__name__)

    @property
    def numbers(self) -> Sequence[int]:
        """Lists the programs that run."""
        return self.programs or range(math.prod(self.grid))

    def replace(self, **changes: Any) -> Launch:
        """The same launch with some arguments or compiler options changed."""
        args = {name: changes.get(name, value) for name, value in self.args.items()}
        options = {name: value for name, value in changes.items() if name in self.options or name not in args}
        return dataclasses.replace(self, args=args, options={**self.options, **options}, saved=None)

    def with_unwritten(self, *names: str) -> Launch:
        """Declare that these tensors come from `torch.empty`: nobody has written them."""
        self._require_tensors(*names)
        return dataclasses.replace(self, unwritten=frozenset(names))

    def expecting(self, **tensors: torch.Tensor) -> Launch:
        """Attach the right answers, by argument name, so that runs and sweeps can report an error."""
        self._require_tensors(*tensors)
        return dataclasses.replace(self, expected=tensors)

    def tensors(self) -> dict[str, torch.Tensor]:
        """Every tensor among the arguments, inside tuples and descriptors too."""
        return {name: tensor for name, value in flatten(self.args) if (tensor := tensor_of(value)) is not None}

    @unobserved()
    def copy(self) -> Launch:
        """The same launch on copies of its allocations. Views keep their strides and go on sharing memory."""
        copies: dict[int, torch.UntypedStorage] = {}

        def clone(value: Any) -> Any:
            if (tensor := tensor_of(value)) is None:
                return value
            if tensor is not value:
                wrapper = copy.copy(value)
                wrapper.base = clone(value.base)
                return wrapper
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in copies:
                copies[storage.data_ptr()] = storage.cpu() if tensor.is_cuda else storage.clone()
            blank = torch.empty(0, dtype=tensor.dtype)
            return blank.set_(copies[storage.data_ptr()], tensor.storage_offset(), tensor.shape, tensor.stride())

        return dataclasses.replace(self, args={name: map_leaves(v, clone) for name, v in self.args.items()})

    def _require_tensors(self, *names: str) -> None:
        for name in names:
            if name not in self.tensors():
                raise TilescopeError(f"{self.name} has no tensor {name!r}; it has {', '.join(self.tensors())}")


def _bound(signature: inspect.Signature, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Most calls give every argument, which needs none of `bind`'s slow care."""
    names = list(signature.parameters)
    if len(args) + len(kwargs) == len(names) and kwargs.keys() == set(names[len(args) :]):
        return dict(zip(names, (*args, *map(kwargs.get, names[len(args) :]))))
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    return dict(bound.arguments)


@dataclass
class RawPointer:
    """A pointer argument that is no tensor, since Triton takes any object with `data_ptr()` and `dtype`."""

    base: torch.Tensor
    byte_offset: int

    @classmethod
    def into(cls, storage: Any, address: int, dtype: torch.dtype) -> RawPointer:
        whole = torch.empty(0, dtype=dtype).set_(storage, 0, (storage.nbytes() // dtype.itemsize,))
        return cls(whole, address - storage.data_ptr())

    @property
    def dtype(self) -> torch.dtype:
        return self.base.dtype

    @property
    def shape(self) -> torch.Size:
        return self.base.shape

    def data_ptr(self) -> int:
        return int(self.base.data_ptr() + self.byte_offset)


def flatten(args: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The arguments with tuples opened: `t=(a, b)` gives `t[0]` and `t[1]`."""
    for name, value in args.items():
        if isinstance(value, tuple):
            yield from flatten({f"{name}[{i}]": item for i, item in enumerate(value)})
        else:
            yield name, value


def tensor_of(value: Any) -> torch.Tensor | None:
    """The tensor that an argument is, or that it wraps (`triton.reinterpret`, `TensorDescriptor`)."""
    if isinstance(value, torch.Tensor):
        return value
    return tensor_of(value.base) if hasattr(value, "base") and hasattr(value, "shape") else None


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """Applies `change` to an argument or, if that is a tuple, to all that it holds."""
    if not isinstance(value, tuple):
        return change(value)
    items = [map_leaves(item, change) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
