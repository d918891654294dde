import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def decay_and_write(s_ptr, k_ptr, v_ptr, n, K, V, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = i < n
    s = tl.load(s_ptr + i, mask=live, other=0.0).to(tl.float32)
    k = tl.load(k_ptr + i // V, mask=live, other=0.0).to(tl.float32)
    v = tl.load(v_ptr + i // V // K * V + i % V, mask=live, other=0.0).to(tl.float32)
    tl.store(s_ptr + i, 0.875 * s + k * v, mask=live)


def update_state(state, k, v):
    """Decays each head's state and adds the outer product of its key and value, in place."""
    H, K, V = state.shape
    assert k.shape == (H, K) and v.shape == (H, V) and all(t.dtype in FLOATS for t in (state, k, v))
    n = state.numel()
    if n:
        reach = 0
        for step, size in sorted(zip(state.stride(), state.shape)):
            assert size == 1 or step > reach, "the state overlaps itself"
            reach += step * (size - 1)
        flat = state.contiguous().view(-1)
        decay_and_write[(triton.cdiv(n, 256),)](flat, k.contiguous(), v.contiguous(), n, K, V, BLOCK=256)
    return state


def main():
    torch.manual_seed(0)
    heads, key_dim, value_dim = 3, 16, 24
    state = torch.randn(heads, key_dim, value_dim, device=DEVICE)
    k = torch.randn(heads, key_dim, device=DEVICE)
    v = torch.randn(heads, value_dim, device=DEVICE)
    out = update_state(state, k, v)
    assert out.shape == (heads, key_dim, value_dim) and out.isfinite().all()


if __name__ == "__main__":
    main()
