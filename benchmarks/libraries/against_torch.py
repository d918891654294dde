"""Holds a library's operator against torch, forward and backward."""

import torch

TOLERANCE = {torch.float32: 4e-3, torch.bfloat16: 4e-2}  # of the largest value; float32 dots are tf32


def fixed(*shape, seed=1):
    return torch.randn(shape, device="cuda", generator=torch.Generator("cuda").manual_seed(seed))


def forward_and_backward(function, inputs):
    leaves = [tensor.clone().requires_grad_() for tensor in inputs]
    outputs = function(*(leaf.clone() for leaf in leaves))  # some operators overwrite their input
    outputs = list(outputs) if isinstance(outputs, tuple | list) else [outputs]
    results = [output.detach().float().clone() for output in outputs]
    gradients = [fixed(*output.shape, seed=3).bfloat16().to(output.dtype) for output in outputs]
    torch.autograd.backward(outputs, gradients)
    return results + [leaf.grad.float() for leaf in leaves]


def assert_agree(shapes, theirs, reference, dtype):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, device="cuda").to(dtype) for shape in shapes]
    expected = forward_and_backward(reference, [tensor.float() for tensor in inputs])
    for actual, right in zip(forward_and_backward(theirs, inputs), expected, strict=True):
        torch.testing.assert_close(actual, right, rtol=0, atol=TOLERANCE[dtype] * right.abs().max().item())
