import os

import torch
import triton
import triton.language as tl

DEVICE = os.environ.get("CASE_DEVICE", "cuda")
FLOATS = (torch.float16, torch.bfloat16, torch.float32)


@triton.jit
def append_coords(x_ptr, y_ptr, n, C, H, W, area, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    pixel, plane = i % area, i // area
    image, channel = plane // (C + 2), plane % (C + 2)
    row, col = pixel // H, pixel % H
    x = tl.load(x_ptr + (image * C + channel) * area + pixel, mask=(i < n) & (channel < C), other=0.0)
    down = (2 * row + 1 - H).to(tl.float32) / H
    across = (2 * col + 1 - W).to(tl.float32) / W
    y = tl.where(channel < C, x.to(tl.float32), tl.where(channel == C, down, across))
    tl.store(y_ptr + i, y, mask=i < n)


def coord_channels(x):
    B, C, H, W = x.shape
    assert x.dtype in FLOATS and C < 2**30
    y = x.new_empty(B, C + 2, H, W)
    n = y.numel()
    if n:
        append_coords[(triton.cdiv(n, 256),)](x.contiguous(), y, n, C, H, W, H * W, BLOCK=256)
    return y


def reference(x):
    B, _, H, W = x.shape
    down, across = ((2 * torch.arange(n, device=x.device).double() + 1 - n) / max(n, 1) for n in (H, W))
    planes = [down[:, None].expand(B, 1, H, W), across.expand(B, 1, H, W)]
    return torch.cat([x, *(plane.to(x.dtype) for plane in planes)], 1)


if __name__ == "__main__":
    torch.manual_seed(0)
    images = torch.randn(2, 3, 14, 14, device=DEVICE)
    torch.testing.assert_close(coord_channels(images), reference(images))
