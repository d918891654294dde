"""Launches of the kernel, as written and with the way round."""

import torch

from tilescope import Launch

from . import fixed, fp4


def decoded(packed):
    """What the bytes stand for, computed by torch."""
    code = torch.stack([packed >> 4, packed & 15], 1).flatten().long()
    return 2.0 ** (((code & 7) >> 1) - 1) * (1 + (code & 1) / 2)


def launch(form):
    """`form` is "as written" or "fixed"."""
    packed, out = torch.arange(512).to(torch.uint8), torch.zeros(1024, dtype=torch.bfloat16)
    kernel = fixed.unpack if form == "fixed" else fp4.unpack
    return Launch.of(kernel, (1,), packed, out, BLOCK=512).expecting(out=decoded(packed))
