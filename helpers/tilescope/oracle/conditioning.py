"""Measures how far rounding may rightly move a reference, by repeating its ops in float64 with each one disturbed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..util.numerics import Array, distance
from ..util.tensors import tensors_in
from .replay import CANNOT, Exact
from .tape import MOVES, Ref, TapeEntry, Version, traits, written_by

_SAMPLES = 2  # each is taken with both signs
_EXACT = 256  # whole numbers up to this are counts and masks, which no type rounds
_OPEN_ON_TIES = frozenset({"topk", "sort", "kthvalue", "median", "mode"})
_KINKS = {"ge": 0, "gt": 0, "le": 0, "lt": 0, "sgn": 0, "sign": 0, "threshold_backward": 1}  # with the operand tested
_OVERWRITES = frozenset({"index_put", "_index_put_impl", "scatter", "index_copy"})


@dataclass(frozen=True)
class Conditioning:
    """Holds a reference in float64, and how much it moves."""

    exact: Array
    noise: Array
    undefined: bool  # the reference casts a NaN to an integer, or writes one element twice in no fixed order


def conditioning(reference: Ref, step: float) -> Conditioning | None:
    """Disturbs each input and each op by up to `step` of its size. None where the tape cannot repeat the ops."""
    try:
        exact = (plain := _Watchful(wide=True)).value(reference).numpy()
        noise = np.zeros(exact.shape)
        for seed in range(_SAMPLES):
            for size in (step, -step):
                moved = _Disturbed(size, seed).value(reference).numpy()
                noise = np.maximum(noise, distance(moved, exact, nan=np.inf))
    except CANNOT:
        return None
    return Conditioning(exact, noise, plain.undefined)


class _Watchful(Exact):
    undefined = False

    def call(self, step: TapeEntry, args: list[Any], kwargs: dict[str, Any]) -> Any:
        name = traits(step.func).name.removesuffix("_")
        if name in _OVERWRITES and "reduce" not in kwargs:
            self.undefined |= _writes_twice(name, args, kwargs)
        result = super().call(step, args, kwargs)
        if name == "_to_copy" and args[0].is_floating_point() and not result.is_floating_point():
            self.undefined |= result.dtype != torch.bool and not bool(args[0].isfinite().all())
        return result


def _writes_twice(name: str, args: list[Any], kwargs: dict[str, Any]) -> bool:
    """Whether different values may meet in one element."""
    counts = torch.zeros(args[0].shape)
    if "put" in name:
        if (args[3] if len(args) > 3 else kwargs.get("accumulate")) or args[2].numel() == 1:
            return False
        torch.ops.aten.index_put_(counts, args[1], torch.ones(()), True)
    elif not isinstance(args[3], torch.Tensor):
        return False
    else:
        add = counts.scatter_add_ if name == "scatter" else counts.index_add_
        add(args[1], args[2], torch.ones(args[3].shape))
    return bool((counts > 1).any())


class _Disturbed(Exact):
    """Equal values are disturbed equally, so that a tie stays one, unless the op leaves the order of ties open."""

    def __init__(self, size: float, seed: int) -> None:
        super().__init__(wide=True)
        self._size, self._seed = size, seed

    def leaf(self, version: Version) -> torch.Tensor:
        return self._disturb(super().leaf(version).clone())

    def call(self, step: TapeEntry, args: list[Any], kwargs: dict[str, Any]) -> Any:
        name = traits(step.func).name
        if name in _OPEN_ON_TIES and args[0].is_floating_point() and not kwargs.get("stable"):
            order = torch.rand(args[0].shape, generator=torch.Generator().manual_seed(self._seed), dtype=torch.float64)
            args = [args[0] + (args[0].abs() + 1e-30).nan_to_num() * order * self._size, *args[1:]]
        if step.in_backward and name in _KINKS and args[_KINKS[name]].is_floating_point():  # either slope is right
            tested = args[_KINKS[name]]
            args[_KINKS[name]] = tested + 8 * self._size * (tested.nan_to_num(0, 0, 0).abs().mean() + 1e-30)
        result = super().call(step, args, kwargs)
        if name not in MOVES:
            for tensor in written_by(step.func, args, kwargs) or tensors_in(result):
                self._disturb(tensor)
        return result

    def _disturb(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.dtype == torch.float64:
            bits = tensor.view(torch.int64)
            scrambled = (bits ^ (bits >> 29)) * (0x2545F4914F6CDD1D + 0x1B873593A4093822 * self._seed)
            share = (scrambled.double() / 2.0**63).masked_fill((tensor == tensor.round()) & (tensor.abs() <= _EXACT), 0)
            tensor.mul_(1 + self._size * share)
        return tensor
