"""Launches of the analogue."""

import torch
import triton

from cases import draw
from cases.out_of_bounds_tile import fixed
from cases.out_of_bounds_tile.attention import attention
from tilescope import Launch


def launch(batch, length, heads, width, seed, tile=128, masked=False, after_k=None):
    """With `after_k`, K is the front of a larger allocation whose rest holds that value, so the overrun is safe."""
    shape = batch, length, heads, width
    q, k, v = draw(seed, shape, shape, shape, dtype=torch.float16, uniform=True)
    right = torch.nn.functional.scaled_dot_product_attention(*(t.double().transpose(1, 2) for t in (q, k, v)))
    if after_k is not None:
        k = torch.cat([k.flatten(), k.new_full((tile * heads * width,), after_k)])[: k.numel()].view(shape)
    grid = triton.cdiv(length, 64), heads, batch
    kernel = fixed.attention if masked else attention
    made = Launch.of(kernel, grid, q, k, v, torch.zeros_like(q), length, heads, width, tile, num_stages=1)
    return made.expecting(out=right.transpose(1, 2))
