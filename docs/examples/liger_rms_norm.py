import torch
from liger_kernel.transformers.functional import liger_rms_norm

x = torch.randn(33000, 72, device="cuda", requires_grad=True)  # many short rows select the blocked kernel
weight = torch.ones(72, device="cuda", requires_grad=True)
liger_rms_norm(x, weight, 1e-6).backward(torch.ones_like(x))
