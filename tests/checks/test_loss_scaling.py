"""Overflows that `GradScaler` provokes are no findings. Those that it cannot cure are."""

import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, assert_finds, expect


@triton.jit
def forward(x, out, FAULT: tl.constexpr):
    i = tl.arange(0, 8)
    value = tl.load(x + i)
    if FAULT == "forward":
        value = value * 300.0 * 300.0  # too large for the forward pass
    tl.store(out + i, value)


@triton.jit
def backward(x, gradient, out, FAULT: tl.constexpr):
    i = tl.arange(0, 8)
    value, dy = tl.load(x + i), tl.load(gradient + i)
    dx = dy.to(tl.float32) * 4
    if FAULT == "none, with a mean":
        dx = dx - tl.sum(dx) / 16
    elif FAULT == "pole":
        dx = dx / (value - 1).to(tl.float32)
    elif FAULT == "recomputed":
        dx = dx * ((value + 299) * (value + 299))
    elif FAULT == "exponential":
        dx = dx * tl.exp(value.to(tl.float32) * 100)
    elif FAULT == "too large":
        dx = dx * 1e9
    tl.store(out + i, dx.to(tl.float16))


class Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, fault):
        ctx.save_for_backward(x)
        ctx.fault = fault
        forward[(1,)](x, out := torch.empty_like(x), fault)
        return out

    @staticmethod
    def backward(ctx, gradient):
        backward[(1,)](*ctx.saved_tensors, gradient.contiguous(), out := torch.empty_like(gradient), ctx.fault)
        return out, None


def train(fault, steps=6, scale=2.0**16, clip=False, **options):
    weight = torch.nn.Parameter(torch.ones(8, device="cuda"))
    optimiser, scaler = torch.optim.Adam([weight], 1e-6, **options), torch.amp.GradScaler("cuda", init_scale=scale)
    for _ in range(steps):
        optimiser.zero_grad()
        loss = Layer.apply(Layer.apply(weight.half(), fault), "none").float().mean()
        scaler.scale(loss).backward()
        if clip:
            scaler.unscale_(optimiser)
            print(torch.nn.utils.clip_grad_norm_([weight], 1.0))
        scaler.step(optimiser)
        scaler.update()
    assert scaler.get_scale() < scale and weight.isfinite().all()


@pytest.mark.parametrize("options", [{}, {"clip": True}, {"fused": True}, {"scale": 2.0**19, "steps": 8}], ids=str)
@pytest.mark.parametrize("kernel", ["none", "none, with a mean"])
def test_a_healthy_loop_is_clean(checked, kernel, options):
    assert_clean(checked(lambda: train(kernel, **options)))


FAULTS = {
    "forward": "300.0",
    "pole": "dx / (value",
    "recomputed": "value + 299",
    "exponential": "tl.exp",
    "too large": "dx.to(tl.float16)",
}


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_loop_is_found_though_it_prints_nothing(checked, fault, fused):
    expect(
        checked(lambda: train(fault, scale=256.0 * (1 + 255 * (fault == "forward")), fused=fused)),
        ("numeric", "error", FAULTS[fault]),
    )


def test_a_loop_that_skips_every_step_gets_a_warning(checked):
    assert "skipped every step" in assert_finds(checked(train, "none", 1), "numeric", "warning", "dx.to").advice


def test_an_overflow_with_no_scaler_stays_an_error(checked):
    def script():
        weight = torch.ones(8, device="cuda", requires_grad=True)
        (Layer.apply(weight.half(), "none").float().sum() * 2.0**15).backward()
        print(weight.grad)

    assert_finds(checked(script), "numeric", "error", "dx.to")
