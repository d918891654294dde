"""Launches of the kernel, as reported and as fixed."""

import torch

from cases import draw
from tilescope import Launch

from . import attention, fixed

HEADS, WIDTH = 2, 32


def launch(form, length, chunk, tile):
    """`form` is "as reported" or "fixed"."""
    q, k, v = draw(0, *((HEADS, rows, WIDTH) for rows in (chunk, length, length)), dtype=torch.float16)
    kernel = fixed.attend if form == "fixed" else attention.attend
    arguments = q, k, v, torch.zeros_like(q), length, WIDTH**-0.5, chunk, WIDTH, tile
    return Launch.of(kernel, (HEADS,), *arguments).expecting(out_ptr=attention.reference(q, k, v))
