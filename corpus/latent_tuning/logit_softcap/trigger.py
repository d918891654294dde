import os

import pytest
import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def softcap_kernel(x_ptr, y_ptr, n, cap, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    z = tl.load(x_ptr + i, mask=i < n, other=0.0).to(tl.float32) / cap
    squashed = (tl.exp(z) - tl.exp(-z)) / (tl.exp(z) + tl.exp(-z))
    tl.store(y_ptr + i, cap * squashed, mask=i < n)


def softcap(logits, cap):
    if logits.dtype not in FLOATS:
        raise TypeError(f"unsupported dtype {logits.dtype}")
    if not 1e-3 <= cap <= 1e4:
        raise ValueError("cap is out of range")
    out, n = logits.new_empty(logits.shape), logits.numel()
    softcap_kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](logits.contiguous(), out, n, float(cap), BLOCK=256)
    return out


class TestSoftcap:
    def setup_method(self):
        torch.manual_seed(0)

    @pytest.mark.parametrize("cap", [30.0, 50.0])
    def test_against_torch(self, cap):
        logits = 5000 * torch.randn(2, 5, 70, device=DEVICE)
        expected = (cap * torch.tanh(logits.float() / cap)).to(logits.dtype)
        torch.testing.assert_close(softcap(logits, cap), expected, atol=1e-4, rtol=1e-4)

    def test_keeps_shape(self):
        assert softcap(torch.randn(3, 7, device=DEVICE), 30.0).shape == (3, 7)


if __name__ == "__main__":
    TestSoftcap().test_against_torch(30.0)
