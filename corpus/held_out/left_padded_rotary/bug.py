import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")


@triton.jit
def turn(x_ptr, cos_ptr, sin_ptr, offset_ptr, y_ptr, T, H, positions, HALF: tl.constexpr, BT: tl.constexpr):
    batch, head = tl.program_id(1), tl.program_id(2)
    t = tl.program_id(0) * BT + tl.arange(0, BT)[:, None]
    d = tl.arange(0, HALF)[None, :]
    pos = t + tl.load(offset_ptr + batch)
    known = (t < T) & (pos >= 0) & (pos < positions)
    cos = tl.load(cos_ptr + pos * HALF + d, mask=known, other=1.0)
    sin = tl.load(sin_ptr + pos * HALF + d, mask=known, other=0.0)
    at = ((batch * T + t) * H + head) * 2 * HALF + d
    lo = tl.load(x_ptr + at, mask=t < T, other=0.0).to(tl.float32)
    hi = tl.load(x_ptr + at + HALF, mask=t < T, other=0.0).to(tl.float32)
    tl.store(y_ptr + at, lo * cos - hi * sin, mask=t < T)
    tl.store(y_ptr + at + HALF, hi * cos + lo * sin, mask=t < T)


class Rotary(torch.nn.Module):
    def __init__(self, dim, positions):
        super().__init__()
        angles = torch.outer(torch.arange(positions), 10000 ** (-torch.arange(0, dim, 2) / dim))
        self.register_buffer("cos", angles.cos())
        self.register_buffer("sin", angles.sin())

    def forward(self, x, attention_mask):
        B, T, H, D = x.shape
        cached = attention_mask.shape[1] - T
        padding = attention_mask.shape[1] - attention_mask.sum(1)
        offset = (cached - padding).clamp(min=0)
        y = torch.empty_like(x)
        turn[(triton.cdiv(T, 16), B, H)](x, self.cos, self.sin, offset, y, T, H, len(self.cos), HALF=D // 2, BT=16)
        return y


def reference(rotary, x, attention_mask):
    pos = (attention_mask.cumsum(1) - 1).clamp(min=0)[:, -x.shape[1] :]
    cos, sin = rotary.cos[pos][:, :, None], rotary.sin[pos][:, :, None]
    lo, hi = x.float().chunk(2, -1)
    return torch.cat([lo * cos - hi * sin, hi * cos + lo * sin], -1).to(x.dtype)


if __name__ == "__main__":
    torch.manual_seed(0)
    rotary = Rotary(32, 64).to(DEVICE)
    attention_mask = (torch.arange(32) >= torch.tensor([0, 5, 13, 19])[:, None]).long().to(DEVICE)
    keys = torch.randn(4, 24, 2, 32).half().to(DEVICE)  # the second chunk of the prompts, after 8 cached tokens
    real = attention_mask[:, -24:].bool()
    out, ref = rotary(keys, attention_mask), reference(rotary, keys, attention_mask)
    torch.testing.assert_close(out[real], ref[real], rtol=2e-3, atol=2e-3)
