# out-of-bounds, with Triton 3.6.0 for sm90:
# this load reaches outside the allocation of x
import torch
import triton
import triton.language as tl


@triton.jit
def double(x, out):
    tl.store(out, tl.load(x + 1))


torch.manual_seed(0)
x = torch.randn((1,), dtype=torch.float32, device="cuda")
out = torch.empty((1,), dtype=torch.float32, device="cuda")
double[(1,)](x, out)
torch.cuda.synchronize()
