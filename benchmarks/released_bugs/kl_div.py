"""Liger's KL divergence, averaged over all elements."""

import torch
from liger_kernel.ops.kl_div import LigerKLDivLossFunction

torch.manual_seed(0)
rows, classes = 6, 64
predicted = torch.randn(rows, classes, device="cuda").log_softmax(-1)
target = torch.randn(rows, classes, device="cuda").softmax(-1)
expected = (target * (target.log() - predicted)).mean()
loss = LigerKLDivLossFunction.apply(predicted, target, "mean", False)
torch.testing.assert_close(loss, expected, atol=1e-6, rtol=1e-4)
