import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def last_state_kernel(hidden_ptr, cu_ptr, state_ptr, out_ptr, D, BLOCK: tl.constexpr):
    seq = tl.program_id(0).to(tl.int64)
    end = tl.load(cu_ptr + seq + 1).to(tl.int64)
    advanced = end > tl.load(cu_ptr + seq)
    for start in range(0, D, BLOCK):
        d = start + tl.arange(0, BLOCK)
        old = tl.load(state_ptr + seq * D + d, mask=d < D)
        new = tl.load(hidden_ptr + (end - 1) * D + d, mask=(d < D) & advanced, other=0.0)
        tl.store(out_ptr + seq * D + d, tl.where(advanced, new, old), mask=d < D)


def last_states(hidden, cu_seqlens, states):
    (T, D), B = hidden.shape, len(states)
    assert states.shape == (B, D) and states.dtype == hidden.dtype and hidden.dtype in FLOATS and D < 2**30
    assert cu_seqlens.shape == (B + 1,) and cu_seqlens.dtype in (torch.int32, torch.int64)
    assert cu_seqlens[0] == 0 and cu_seqlens[-1] == T and (cu_seqlens[1:] >= cu_seqlens[:-1]).all()
    out = states.new_empty(B, D)
    last_state_kernel[(B,)](hidden.contiguous(), cu_seqlens.contiguous(), states.contiguous(), out, D, BLOCK=32)
    return out


def last_states_ref(hidden, cu_seqlens, states):
    out = states.clone()
    for i, tokens in enumerate(hidden.split(cu_seqlens.diff().tolist())):
        if len(tokens):
            out[i] = tokens[-1]
    return out


def run(seqlens, dim):
    cu_seqlens = torch.tensor([0, *seqlens], device=DEVICE).cumsum(0).int()
    hidden = torch.randn(sum(seqlens), dim, device=DEVICE)
    states = torch.randn(len(seqlens), dim, device=DEVICE)
    err = (last_states(hidden, cu_seqlens, states) - last_states_ref(hidden, cu_seqlens, states)).abs().max()
    assert err < 1e-6, f"max error {err}"


if __name__ == "__main__":
    torch.manual_seed(0)
    run([7, 1, 19, 4], 40)
    print("passed")
