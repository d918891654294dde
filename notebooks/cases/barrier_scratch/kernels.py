"""A causal convolution over rows, fused with a matrix product. After triton-lang/triton#5630."""

import torch
import triton
import triton.language as tl

from cases import draw
from tilescope import Launch

from .fixed import conv_project_direct

ROWS = 16  # of one block
TAPS = 4


@triton.jit
def conv_project(x, taps, w, out, scratch, L: tl.constexpr, D: tl.constexpr, DOT: tl.constexpr):
    channel = tl.arange(0, D)[None, :]
    tile = tl.arange(0, 16)[:, None] * D + channel
    x += tl.program_id(0) * L * D
    out += tl.program_id(0) * L * D
    previous = scratch + tl.program_id(0) * 32 * D + tile  # rows 0 to 15 of the scratch
    current = previous + 16 * D  # rows 16 to 31
    tap0, tap1 = tl.load(taps + channel), tl.load(taps + D + channel)
    tap2, tap3 = tl.load(taps + 2 * D + channel), tl.load(taps + 3 * D + channel)
    weight = tl.load(w + tl.arange(0, D)[:, None] * D + channel)
    for block in range(L // 16):
        rows = tl.load(x + block * 16 * D + tile)
        tl.debug_barrier()
        tl.store(current, rows)
        tl.debug_barrier()
        y = rows * tap0
        y += tl.load(current - D) * tap1
        y += tl.load(current - 2 * D) * tap2
        y += tl.load(current - 3 * D) * tap3
        tl.debug_barrier()
        tl.store(previous, rows)
        tl.debug_barrier()
        if DOT:
            y = tl.dot(y, weight, allow_tf32=False)
        tl.store(out + block * 16 * D + tile, y)


@triton.jit
def chain(state, w, steps, D: tl.constexpr):
    tile = tl.arange(0, 16)[:, None] * D + tl.arange(0, D)[None, :]
    weight = tl.load(w + tl.arange(0, D)[:, None] * D + tl.arange(0, D)[None, :])
    for step in range(steps):
        last = tl.load(state + step * 16 * D + tile)
        tl.store(state + (step + 1) * 16 * D + tile, tl.dot(last, weight, allow_tf32=False))


def problem(batch, length, channels, seed):
    """The inputs, and the right answers without and with the product, in float64."""
    assert length % ROWS == 0, f"the length must be a multiple of {ROWS}"
    x, taps, w = draw(seed, (batch, length, channels), (TAPS, channels), (channels, channels))
    padded = torch.nn.functional.pad(x.double(), (0, 0, TAPS, 0))
    convolved = sum(padded[:, TAPS - back : TAPS - back + length] * taps[back] for back in range(TAPS))
    return (x, taps, w), convolved, convolved @ w.double()


def with_scratch(batch, length, channels, seed, fill=0.0, dot=True):
    inputs, convolved, projected = problem(batch, length, channels, seed)
    out, scratch = torch.zeros(batch, length, channels), torch.full((batch, 2 * ROWS, channels), fill)
    launch = Launch.of(conv_project, (batch,), *inputs, out, scratch, length, channels, dot)
    return launch.expecting(out=projected if dot else convolved)


def without_scratch(batch, length, channels, seed):
    inputs, _, projected = problem(batch, length, channels, seed)
    out = torch.zeros(batch, length, channels)
    return Launch.of(conv_project_direct, (batch,), *inputs, out, length, channels).expecting(out=projected)


def without_barrier(channels, seed, steps=8):
    first, w = draw(seed, (ROWS, channels), (channels, channels))
    w /= 8
    state = torch.zeros(steps + 1, ROWS, channels)
    state[0] = first
    right = torch.stack([first.double() @ torch.linalg.matrix_power(w.double(), step) for step in range(steps + 1)])
    return Launch.of(chain, (1,), state, w, steps, channels).expecting(state=right)
