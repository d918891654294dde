"""Launches of the kernel, as reported and as fixed."""

import torch
import triton

from cases import draw
from tilescope import Launch

from . import fixed, norm


def launch(form, channels, groups, pixels=64):
    """`form` is "as reported" or "fixed"."""
    (x,), size = draw(0, (channels, pixels)), channels // groups
    kernel, sizes = (fixed.normalise, (size,)) if form == "fixed" else (norm.normalise, (channels, size))
    tile = triton.next_power_of_2(size), triton.next_power_of_2(pixels)
    expected = torch.nn.functional.group_norm(x[None].double(), groups)[0]
    return Launch.of(kernel, (groups,), x, torch.zeros_like(x), *sizes, pixels, *tile).expecting(out_ptr=expected)
