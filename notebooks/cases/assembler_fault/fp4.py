"""Unpacks 4-bit floats, two to a byte. The kernel is correct, and with Triton 3.6.0 a Hopper GPU gets it wrong."""

import torch
import triton
import triton.language as tl


@triton.jit
def unpack(packed, out, BLOCK: tl.constexpr):
    byte = tl.load(packed + tl.arange(0, BLOCK))
    code = tl.interleave(byte >> 4, byte & 15)
    exponent = ((code & 7) >> 1) - 1 + 127
    bits = (exponent.to(tl.int32) << 23) | ((code & 1).to(tl.int32) << 22)
    tl.store(out + tl.arange(0, 2 * BLOCK), bits.to(tl.float32, bitcast=True).to(tl.bfloat16))


if __name__ == "__main__":
    packed = torch.arange(512, device="cuda").to(torch.uint8)
    out = torch.empty(1024, dtype=torch.bfloat16, device="cuda")
    unpack[(1,)](packed, out, BLOCK=512)
    code = torch.stack([packed >> 4, packed & 15], 1).flatten().long()
    torch.testing.assert_close(out.float(), 2.0 ** (((code & 7) >> 1) - 1) * (1 + (code & 1) / 2))
