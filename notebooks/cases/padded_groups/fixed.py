"""Group normalisation: each group of channels gets a mean of 0 and a variance of 1."""

import torch
import triton
import triton.language as tl


@triton.jit
def normalise(x_ptr, out_ptr, size, pixels, LANES: tl.constexpr, PIXELS: tl.constexpr):
    lane, pixel = tl.arange(0, LANES)[:, None], tl.arange(0, PIXELS)[None, :]
    channel = tl.program_id(0).to(tl.int64) * size + lane
    inside = (lane < size) & (pixel < pixels)  # a program stays within its own group
    x = tl.load(x_ptr + channel * pixels + pixel, mask=inside, other=0.0).to(tl.float32)
    centred = tl.where(inside, x - tl.sum(x) / (size * pixels), 0.0)
    variance = tl.sum(centred * centred) / (size * pixels)
    tl.store(out_ptr + channel * pixels + pixel, centred * tl.rsqrt(variance + 1e-5), mask=inside)


def group_norm(x, groups):
    channels, pixels = x.shape
    if channels % groups:
        raise ValueError("the groups must divide the channels")
    x, size = x.contiguous(), channels // groups
    out, tile = torch.empty_like(x), (triton.next_power_of_2(size), triton.next_power_of_2(pixels))
    normalise[(groups,)](x, out, size, pixels, *tile)
    return out


if __name__ == "__main__":
    torch.manual_seed(0)
    for channels, groups in (32, 4), (36, 4), (48, 16):
        x = torch.randn(channels, 64, device="cuda")
        expected = torch.nn.functional.group_norm(x[None], groups)[0]
        torch.testing.assert_close(group_norm(x, groups), expected, atol=1e-4, rtol=1e-4)
