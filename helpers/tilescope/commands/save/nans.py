"""Decides whether a launch made a NaN or an infinity out of inputs that had none."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch

from ...model.launch import Launch
from ...render.text import counted
from ...saved.contents import Saved
from .accesses import Accesses

Rerun = Callable[[Launch], dict[str, torch.Tensor]]  # runs a launch on copies of its tensors, and gives those


@dataclass(frozen=True)
class Nan:
    """Describes the NaNs and infinities that a launch stored."""

    words: str
    inherited: bool  # they come from those of an input


def is_bad(tensor: torch.Tensor) -> torch.Tensor:
    """Marks NaN and plus infinity. Minus infinity is how masks are written."""
    values = tensor.float() if tensor.element_size() < 2 else tensor
    return values.isnan() | values.isposinf()


def bits_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view({1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()])


def fresh_nans(saved: Saved, accesses: Accesses, rerun: Rerun) -> Nan | None:
    """An element that the launch left as it was does not count, so unwritten memory does not."""
    before = saved.launch.tensors()
    floats = {name: tensor for name, tensor in saved.outputs.items() if tensor.is_floating_point()}
    fresh = {name: is_bad(after) & (bits_of(after) != bits_of(before[name])) for name, after in floats.items()}
    name = next((name for name in fresh if fresh[name].any()), None)
    if name is None:
        return None
    inputs = {each: before[each] for each in sorted(accesses.read) if before[each].is_floating_point()}
    kind = "NaN" if floats[name][fresh[name]].float().isnan().any() else "infinity"
    if kind == "infinity" and any(each.float().isneginf().any() for each in inputs.values()):
        return None  # a mask, with its sign changed
    spoilt = [each for each, tensor in inputs.items() if is_bad(tensor).any()]
    if spoilt and (saved.by_address or not _are_unused(saved, spoilt, name, fresh[name], rerun)):
        return Nan(f"its input {spoilt[0]} held a NaN or an infinity already", inherited=True)
    first = fresh[name].nonzero()[0].tolist()
    return Nan(
        f"it stored {kind} in {counted(int(fresh[name].sum()), 'element')} of {name}, first at {first}", inherited=False
    )


def _are_unused(saved: Saved, spoilt: list[str], output: str, fresh: torch.Tensor, rerun: Rerun) -> bool:
    """Whether the same elements go bad with ones in place of those of the inputs, as when those lie in unused pages."""
    cleaned = saved.launch.copy()
    for tensor in (cleaned.tensors()[name] for name in spoilt):
        whole = torch.empty(0, dtype=tensor.dtype, device="cpu").set_(tensor.untyped_storage())
        bits_of(whole)[is_bad(whole)] = bits_of(torch.ones((), device="cpu").to(whole.dtype))
    return bool((is_bad(rerun(cleaned)[output]) | ~fresh).all())
