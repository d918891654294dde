"""The report's benchmark loop, on a GPU: python loop.py KERNEL ALLOCATOR B N H D.

KERNEL is none, unmasked or masked. ALLOCATOR is caching, which is torch's default, or direct.
"""

import json
import os
import sys

kernel, allocator, *sizes = sys.argv[1:]
if allocator == "direct":
    os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"

import attention  # noqa: E402
import fixed  # noqa: E402
import torch  # noqa: E402

launch = (fixed if kernel == "masked" else attention).attention
B, N, H, D = shape = tuple(map(int, sizes))
result = {"places": [], "failed_in": None}


def place(tensor):
    """The offset of a tensor in its segment, and the segment's size."""
    for segment in torch.cuda.memory_snapshot():
        if 0 <= tensor.data_ptr() - segment["address"] < segment["total_size"]:
            return [tensor.data_ptr() - segment["address"], segment["total_size"]]


for iteration in range(1, 7):
    q = torch.rand(shape, dtype=torch.float16, device="cuda")
    k = torch.rand(shape, dtype=torch.float16, device="cuda")
    v = torch.rand(shape, dtype=torch.float16, device="cuda")
    result["places"].append({"q": place(q), "k": place(k), "v": place(v)})
    out = torch.empty_like(q)
    try:
        if kernel != "none":
            launch[-(-N // 64), H, B](q, k, v, out, N, H, D, 128, num_stages=1)
        out = out.cpu()
    except RuntimeError as error:
        result["failed_in"] = iteration
        print(f"iteration {iteration}: {str(error).splitlines()[0]}")
        break
    print(f"iteration {iteration}: done", flush=True)
print("RESULT", json.dumps(result), flush=True)
os._exit(0)  # freeing tensors after a fault would only repeat it
