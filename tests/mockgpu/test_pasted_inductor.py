"""Parts of Inductor's output that were pasted into a script, with the helpers that they call."""

import pytest
import torch
import triton
import triton.language as tl
from support import assert_clean, expect, gpu


@triton.jit
def square(x, out, n):
    i = tl.arange(0, 64)
    value = tl.load(x + i, mask=i < n)
    tl.store(out + i, value * value, mask=i < n)


@pytest.mark.parametrize("n, expected", [(64, None), (32, ("uninitialised", "error", "tolist"))])
def test_the_helpers_of_a_pasted_call(checked, n, expected):
    def script():
        from torch._C import _cuda_getCurrentRawStream as get_raw_stream

        guards, x = torch._C._dynamo.guards, gpu(8, 8)
        guards.assert_size_stride(x, (8, 8), (8, 1))
        with torch.cuda._DeviceGuard(x.device.index):
            torch.cuda.set_device(0)
            host = guards._empty_strided_cpu_pinned((8, 8), (8, 1), torch.float32)
            buffer = guards._empty_strided_cuda((8, 8), (8, 1), torch.float32)
            square.run(x, buffer, n, grid=(1,), warmup=False)
            assert get_raw_stream(0) == 0
            host.copy_(guards._reinterpret_tensor(buffer, (8, 8), (1, 8), 0), False)
        assert host.tolist() == (x * x).T.tolist() or n < 64

    expect(checked(script), expected)


@pytest.mark.parametrize("backend", ["flash", "efficient", "cudnn"])
def test_cudas_own_attention_ops_agree_with_the_plain_one(checked, backend):
    def script():
        inputs = [gpu(2, 5, heads, 8).transpose(1, 2).requires_grad_() for heads in (4, 2, 2)]
        op = getattr(torch.ops.aten, f"_scaled_dot_product_{backend}_attention")
        ours = op(*inputs, *[None, True] * (backend != "flash"), is_causal=True)[0]
        plain = torch.nn.functional.scaled_dot_product_attention(*inputs, is_causal=True, enable_gqa=True)
        results = [(out, torch.autograd.grad(out.sin().sum(), inputs)) for out in (ours, plain)]
        torch.testing.assert_close(*results)
        assert ours.is_cuda and ours.stride() == inputs[0].stride()
        square[(1,)](ours, torch.empty_like(ours), 64)

    assert_clean(checked(script))
