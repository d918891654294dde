import os

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def pool_kernel(x_ptr, y_ptr, n, H, W, OH, OW, size, stride, pad, divisor, COUNT_PAD: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    plane, top, left = i // OW // OH, i // OW % OH * stride - pad, i % OW * stride - pad
    total = tl.zeros((BLOCK,), tl.float32)
    count = tl.zeros((BLOCK,), tl.int32)
    for tap in range(size * size):
        h, w = top + tap // size, left + tap % size
        real = (h >= 0) & (h < H) & (w >= 0) & (w < W)
        total += tl.load(x_ptr + (plane * H + h) * W + w, mask=real & (i < n), other=0.0).to(tl.float32)
        count += real.to(tl.int32)
    if COUNT_PAD:
        mean = total / tl.where(divisor > 0, divisor, size * size)
    else:
        mean = total / count
    tl.store(y_ptr + i, mean, mask=i < n)


def avg_pool2d(x, size, stride, padding, count_include_pad=True, divisor_override=None):
    N, C, H, W = x.shape
    assert x.dtype in FLOATS and all(isinstance(v, int) for v in (size, stride, padding))
    assert 0 < size <= 64 and stride > 0 and 0 <= padding <= size // 2 and min(H, W) >= max(1, size - 2 * padding)
    assert divisor_override is None or (isinstance(divisor_override, int) and 0 < divisor_override < 2**24)
    OH, OW = ((side + 2 * padding - size) // stride + 1 for side in (H, W))
    y = x.new_empty(N, C, OH, OW)
    pool_kernel[(triton.cdiv(y.numel(), 128),)](
        x.contiguous(), y, y.numel(), H, W, OH, OW, size, stride, padding, divisor_override or 0,
        COUNT_PAD=bool(count_include_pad), BLOCK=128,
    )
    return y


def avg_pool2d_ref(x, size, stride, padding, count_include_pad=True, divisor_override=None):
    return F.avg_pool2d(x.float(), size, stride, padding, False, count_include_pad, divisor_override).to(x.dtype)


@pytest.fixture
def images():
    return torch.randn(2, 3, 11, 14, generator=torch.Generator().manual_seed(0)).to(DEVICE)


@pytest.mark.parametrize("count_include_pad", [True, False])
def test_avg_pool2d(images, count_include_pad):
    options = {"count_include_pad": count_include_pad}
    got = avg_pool2d(images, 3, 2, 1, **options)
    want = avg_pool2d_ref(images, 3, 2, 1, **options)
    assert got.shape == want.shape
    assert torch.allclose(got, want, atol=1e-5)
