import numpy as np
import torch
import triton
import triton.language as tl

from tilescope import Launch

N = tl.constexpr(256)


@triton.jit
def get(x):
    return tl.load(x + tl.arange(0, N))


@triton.jit
def convert(x, out, ROUNDING: tl.constexpr):
    tl.store(out + tl.arange(0, N), get(x).to(out.dtype.element_ty, fp_downcast_rounding=ROUNDING))


random = np.random.default_rng(sum(b"convert int32 to f16"))
x = torch.from_numpy(random.integers(-70000, 70000, 256)).to(torch.int32)
launch = Launch.of(convert, (1,), x, torch.zeros(256, dtype=torch.float16), None)
