import os

import pytest
import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def load_wide(ptr, live):
    return tl.load(ptr, mask=live, other=0.0).to(tl.float32).to(tl.float64)


@triton.jit
def adam_update(p_ptr, g_ptr, m_ptr, v_ptr, hyper_ptr, new_p_ptr, new_m_ptr, new_v_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = i < n
    lr, decay = tl.load(hyper_ptr), tl.load(hyper_ptr + 1)
    beta1, beta2 = tl.load(hyper_ptr + 2), tl.load(hyper_ptr + 3)
    bias1, bias2 = tl.load(hyper_ptr + 4), tl.load(hyper_ptr + 5)
    p, g = load_wide(p_ptr + i, live), load_wide(g_ptr + i, live)
    p -= lr * decay * p
    m = beta1 * load_wide(m_ptr + i, live) + (1 - beta1) * g
    v = beta2 * load_wide(v_ptr + i, live) + (1 - beta2) * g * g
    p -= lr * (m / bias1) / (tl.sqrt(v / bias2) + 1e-8)
    tl.store(new_p_ptr + i, p.to(tl.float32), mask=live)
    tl.store(new_m_ptr + i, m.to(tl.float32), mask=live)
    tl.store(new_v_ptr + i, v.to(tl.float32), mask=live)


def adam_step(param, grad, mean, square, step, lr=1e-2, beta1=0.9, beta2=0.999, weight_decay=0.0):
    tensors = (param, grad, mean, square)
    assert all(t.shape == param.shape and t.dtype in FLOATS and t.isfinite().all() for t in tensors)
    assert (square >= 0).all() and step >= 1 and lr >= 0 and weight_decay >= 0 and 0 <= beta1 < 1 and 0 <= beta2 < 1
    hyper = [lr, weight_decay, beta1, beta2, 1 - beta1**step, 1 - beta2**step]
    hyper = torch.tensor(hyper, dtype=torch.float64, device=param.device)
    results = tuple(t.new_empty(t.shape) for t in (param, mean, square))
    n = param.numel()
    adam_update[(triton.cdiv(n, 256),)](*(t.contiguous() for t in tensors), hyper, *results, n, BLOCK=256)
    return results


def reference(param, grad, mean, square, step, lr=1e-2, beta1=0.9, beta2=0.999, weight_decay=0.0):
    g = grad.double() + weight_decay * param.double()
    m = beta1 * mean.double() + (1 - beta1) * g
    v = beta2 * square.double() + (1 - beta2) * g * g
    p = param.double() - lr * (m / (1 - beta1**step)) / ((v / (1 - beta2**step)).sqrt() + 1e-8)
    return p.to(param.dtype), m.to(mean.dtype), v.to(square.dtype)


@pytest.mark.parametrize("step", [1, 20])
def test_adam_step(step):
    torch.manual_seed(0)
    param, grad, mean = (torch.randn(12, 50, device=DEVICE) for _ in range(3))
    square = torch.rand(12, 50, device=DEVICE)
    got = adam_step(param, grad, mean, square, step)
    want = reference(param, grad, mean, square, step)
    for out, ref in zip(got, want):
        torch.testing.assert_close(out, ref)
