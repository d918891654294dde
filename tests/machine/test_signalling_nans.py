"""A GPU's maximum and minimum pass over a signalling NaN as they do over a quiet one. The C library's do not."""

import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, zeros
from triton.language.extra import libdevice

pytestmark = pytest.mark.quick


@triton.jit
def larger(a, b):
    return tl.maximum(a, b).to(a.dtype)


@triton.jit
def extremes(x, out, LANES: tl.constexpr):
    i = tl.arange(0, LANES)
    a = tl.load(x + i)
    tl.store(out + i, tl.maximum(a, 2.0))
    tl.store(out + LANES + i, tl.minimum(2.0, a))
    tl.store(out + 2 * LANES + i, tl.associative_scan(a, 0, larger))
    tl.store(out + 3 * LANES + i, libdevice.saturatef(a.to(tl.float32)))
    tl.store(out + 4 * LANES, tl.max(a))
    tl.store(out + 4 * LANES + 1, tl.min(a))


SIGNALLING = {
    torch.float32: (torch.int32, 0x7F800001),
    torch.float64: (torch.int64, 0x7FF0000000000001),
    torch.float16: (torch.int16, 0x7C01),
    torch.bfloat16: (torch.int16, 0x7F81),
}


@pytest.mark.parametrize("lanes", [4, 128])
@pytest.mark.parametrize("dtype", SIGNALLING, ids=str)
def test_they_are_passed_over(checked, dtype, lanes):
    def script():
        x, out = torch.full((lanes,), 3, dtype=dtype, device="cuda"), zeros(5, lanes, dtype=dtype)
        x[0], x[1] = 9, -9
        words, bits = SIGNALLING[dtype]
        x.view(words)[2] = bits
        extremes[(1,)](x, out, lanes)
        assert out[:4, 2].tolist() == [2, 2, 9, 0] and out[2, -1] == 9 and out[4, :2].tolist() == [9, -9]

    assert_clean(checked(script))
