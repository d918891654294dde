"""Trains a transformer on Liger's kernels, for `tilescope save`. It needs a GPU, and Liger-Kernel.

`nan` and `error` train a small one, with a fault planted in the data of one step. `cost` times a large one's step with
and without `tilescope.saving`, in turns.
"""

import argparse
import statistics
import tempfile
import time

import torch
import torch.nn.functional as F
from liger_kernel.ops.swiglu import LigerSiLUMulFunction
from liger_kernel.transformers import LigerCrossEntropyLoss, LigerRMSNorm
from liger_kernel.transformers.experimental.embedding import LigerEmbedding
from torch import nn

import tilescope


class Block(nn.Module):
    def __init__(self, width, eps):
        super().__init__()
        self.norms = nn.ModuleList(LigerRMSNorm(width, eps) for _ in range(2))
        self.qkv, self.out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
        self.gate, self.up = (nn.Linear(width, 3 * width, bias=False) for _ in range(2))
        self.down = nn.Linear(3 * width, width, bias=False)

    def forward(self, x):
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        h = self.norms[1](x)
        return x + self.down(LigerSiLUMulFunction.apply(self.gate(h), self.up(h)))


class Transformer(nn.Module):
    def __init__(self, vocabulary, width, layers, eps):
        super().__init__()
        self.embed, self.head = LigerEmbedding(vocabulary, width), nn.Linear(width, vocabulary, bias=False)
        self.blocks, self.loss = nn.ModuleList(Block(width, eps) for _ in range(layers)), LigerCrossEntropyLoss()

    def forward(self, tokens, labels):
        x = self.embed(tokens).bfloat16()
        for block in self.blocks:
            x = block(x)
        return self.loss(self.head(x).flatten(0, 1), labels.flatten())


def trainer(vocabulary, width, layers, eps=1e-6, compiled=True):
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = Transformer(vocabulary, width, layers, eps)
    model.blocks.bfloat16(), model.head.bfloat16()
    model.embed.weight.data[0] = 0  # the padding token
    for block in model.blocks if compiled else ():
        block.compile()
    optimiser = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)

    def step(tokens):
        loss = model(tokens, tokens.roll(-1).clamp(0, vocabulary - 1))
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss

    return step


def train(fault, at):
    """The norms have no epsilon, so a padding token makes a NaN. A token far past the vocabulary faults."""
    step = trainer(256, 64, 2, eps=0.0)
    for number in range(at + 5):
        tokens = torch.randint(1, 256, (2, 32), device="cuda")
        if number == at:
            tokens[1, 7] = 0 if fault == "nan" else 1 << 28
        loss = step(tokens)
    print(f"loss {loss.item()}")


def cost(compiled):
    step, tokens = trainer(32000, 2048, 16, compiled=compiled), torch.randint(1, 32000, (8, 2048), device="cuda")

    def measured():
        for _ in range(3):
            step(tokens)
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        started = time.perf_counter()
        for _ in range(5):
            step(tokens)
        torch.cuda.synchronize()
        return (time.perf_counter() - started) / 5, torch.cuda.max_memory_allocated()

    plain, watched = [], []
    for _ in range(3):
        plain.append(measured())
        with tempfile.TemporaryDirectory() as folder, tilescope.saving(output=folder):
            watched.append(measured())
    (before, memory), (after, more) = (map(statistics.median, zip(*runs)) for runs in (plain, watched))
    pinned = torch.cuda.host_memory_stats().get("allocated_bytes.current", 0)
    print(
        f"{torch.cuda.get_device_name()}, {'compiled' if compiled else 'eager'}: a step takes {before * 1e3:.0f} ms, "
        f"and {after / before - 1:.1%} more when watched. Peak GPU memory: {memory / 2**30:.2f} GiB, and "
        f"{(more - memory) / 2**30:.2f} GiB more. Pinned host memory: {pinned / 2**30:.2f} GiB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("nan", "error", "cost"))
    parser.add_argument("--at", type=int, default=300, help="the step that has the fault")
    args = parser.parse_args()
    if args.what == "cost":
        cost(compiled=True)
        cost(compiled=False)
    else:
        train(args.what, args.at)
