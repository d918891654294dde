import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def pack_kernel(k_ptr, v_ptr, out_ptr, H, D, k_token, k_head, v_token, v_head, BLOCK: tl.constexpr):
    pid = tl.program_id(0).to(tl.int64)
    token, head = pid // H, pid % H
    d = tl.arange(0, BLOCK)
    k = tl.load(k_ptr + token * v_token + head * k_head + d, mask=d < D)
    v = tl.load(v_ptr + token * k_token + head * v_head + d, mask=d < D)
    tl.store(out_ptr + pid * 2 * D + d, k, mask=d < D)
    tl.store(out_ptr + pid * 2 * D + D + d, v, mask=d < D)


def pack_kv(k, v):
    """Puts each head's key and value side by side, as the cache holds them."""
    T, H, D = k.shape
    assert v.shape == k.shape and v.dtype == k.dtype and k.dtype in FLOATS and D <= 1024
    k, v = (t if t.stride(2) == 1 else t.contiguous() for t in (k, v))
    out = k.new_empty(T, H, 2 * D)
    if out.numel():
        pack_kernel[(T * H,)](k, v, out, H, D, *k.stride()[:2], *v.stride()[:2], BLOCK=triton.next_power_of_2(D))
    return out


def smoke_test():
    results = {}
    for name, shape in {"decode": (1, 4, 32), "prefill": (11, 3, 24)}.items():
        k = torch.randn(shape, device=DEVICE, dtype=torch.bfloat16)
        v = torch.randn(shape, device=DEVICE, dtype=torch.bfloat16)
        results[name] = pack_kv(k, v)
    return results


torch.manual_seed(0)
print({name: tuple(packed.shape) for name, packed in smoke_test().items()})
