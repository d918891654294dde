import torch
from deepspeed.ops.transformer.inference.triton.attention import _triton_packed_flash

qkv = torch.randn(1, 16, 96, dtype=torch.float16, device="cuda")
mask = torch.zeros(1, 1, 1, 16, dtype=torch.float16, device="cuda")
_triton_packed_flash(qkv, 32, mask, 32**-0.5)
