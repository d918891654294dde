"""A causal convolution over rows, fused with a matrix product, with no scratch memory."""

import torch
import triton
import triton.language as tl


@triton.jit
def conv_project_direct(x, taps, w, out, L: tl.constexpr, D: tl.constexpr):
    channel = tl.arange(0, D)[None, :]
    x += tl.program_id(0) * L * D
    out += tl.program_id(0) * L * D
    weight = tl.load(w + tl.arange(0, D)[:, None] * D + channel)
    for block in range(L // 16):
        row = block * 16 + tl.arange(0, 16)[:, None]
        y = tl.zeros((16, D), tl.float32)
        for back in tl.static_range(4):
            earlier = tl.load(x + (row - back) * D + channel, mask=row >= back, other=0.0)
            y += earlier * tl.load(taps + back * D + channel)
        tl.store(out + row * D + channel, tl.dot(y, weight, allow_tf32=False))


if __name__ == "__main__":
    torch.manual_seed(0)
    length, channels = 256, 64
    x, taps, w = (torch.randn(rows, channels, device="cuda") for rows in (length, 4, channels))
    out = torch.empty_like(x)
    conv_project_direct[(1,)](x, taps, w, out, length, channels, num_stages=2)

    padded = torch.nn.functional.pad(x.double(), (0, 0, 4, 0))
    convolved = sum(padded[4 - back : 4 - back + length] * taps[back] for back in range(4))
    torch.testing.assert_close(out.double(), convolved @ w.double(), atol=1e-3, rtol=0)
