"""Launches and torch ops that a GPU refuses, and look-alikes that it takes.

Run on a GPU, this prints what each does. `launch_cases.json` holds that output.
"""

import json

import numpy as np
import torch
import triton
import triton.language as tl


@triton.jit
def fill(value, TAG: tl.constexpr, out):
    tl.store(out + tl.arange(0, 4), value, mask=tl.program_id(0) + tl.program_id(1) + tl.program_id(2) == 0)


@triton.jit
def idle(unused):
    pass


def gpu(*shape):
    return torch.ones(shape or 4, device="cuda")


def cpu(*shape):
    return torch.ones(shape or 4)


def tuned(*warps):
    return triton.autotune([triton.Config({}, num_warps=count) for count in warps], key=[])(fill)


def backward_across():
    x, w = gpu().requires_grad_(), cpu().requires_grad_()
    (x * x * (w * w).cuda()).cpu().backward(cpu())


LAUNCHES = {
    "plain": lambda: fill[(1,)](1.0, 0, gpu()),
    "cpu tensor": lambda: fill[(1,)](1.0, 0, cpu()),
    "cpu view": lambda: fill[(1,)](1.0, 0, (cpu(8) * 2)[4:]),
    "moved to cpu": lambda: fill[(1,)](1.0, 0, gpu().cpu()),
    "from numpy": lambda: fill[(1,)](1.0, 0, torch.from_numpy(np.ones(4, np.float32))),
    "from a list": lambda: fill[(1,)](1.0, 0, torch.tensor([1.0, 2, 3, 4])),
    "device of a cpu tensor": lambda: fill[(1,)](1.0, 0, torch.zeros(4, device=cpu().device)),
    "cpu scalar": lambda: idle[(1,)](torch.tensor(1.0)),
    "cpu tensor in a tuple": lambda: idle[(1,)]((gpu(), cpu())),
    "empty cpu tensor": lambda: idle[(1,)](cpu(0)),
    "pinned": lambda: fill[(1,)](1.0, 0, cpu().pin_memory()),
    "born pinned": lambda: fill[(1,)](1.0, 0, torch.zeros(4, pin_memory=True)),
    "longest y": lambda: idle[(1, 65535)](0),
    "long y": lambda: idle[(1, 65536)](0),
    "long z": lambda: idle[(1, 1, 65536)](0),
    "long y of nothing": lambda: idle[(0, 65536)](0),
    "long x": lambda: idle[(2**31,)](0),
    "float grid": lambda: idle[(4 / 2,)](0),
    "numpy grid": lambda: idle[(np.int64(2),)](0),
    "32 warps": lambda: fill[(1,)](1.0, 0, gpu(), num_warps=32),
    "64 warps": lambda: fill[(1,)](1.0, 0, gpu(), num_warps=64),
    "64 warps among configs": lambda: tuned(64, 4)[(1,)](1.0, 0, gpu()),
    "misspelt option": lambda: fill[(1,)](1.0, 0, gpu(), num_stage=2),
    "amd option": lambda: fill[(1,)](1.0, 0, gpu(), waves_per_eu=2),
    "rare option": lambda: fill[(1,)](1.0, 0, gpu(), maxnreg=64, enable_fp_fusion=False),
    "numpy int": lambda: fill[(1,)](np.int64(3), 0, gpu()),
    "numpy double": lambda: fill[(1,)](np.float64(3), 0, gpu()),
    "numpy constexpr": lambda: fill[(1,)](1.0, np.int64(3), gpu()),
    "list": lambda: idle[(1,)]([1, 2]),
    "string": lambda: idle[(1,)]("relu"),
    "huge int": lambda: idle[(1,)](2**64),
}
OPS = {
    "add": lambda: gpu() + cpu(),
    "add a cpu scalar": lambda: gpu() + torch.tensor(2.0),
    "add a gpu scalar": lambda: cpu() + gpu().sum(),
    "add into a cpu scalar": lambda: torch.tensor(2.0).add_(gpu().sum()),
    "add pinned": lambda: gpu() + cpu().pin_memory(),
    "where": lambda: torch.where(cpu() > 0, gpu(), gpu()),
    "matmul": lambda: gpu(4, 4) @ cpu(4, 4),
    "cat": lambda: torch.cat([gpu(), cpu()]),
    "allclose": lambda: torch.allclose(gpu(), cpu()),
    "equal": lambda: torch.equal(gpu(), cpu()),
    "copy in": lambda: gpu().copy_(cpu()) + gpu(),
    "copy out": lambda: cpu().copy_(gpu()) + cpu(),
    "assign a slice": lambda: gpu().__setitem__(slice(2), cpu(2)),
    "cpu indices": lambda: gpu()[torch.tensor([0, 1])] + gpu(2),
    "cpu mask": lambda: gpu().__setitem__(cpu() > 0, 2.0),
    "cpu values": lambda: gpu().__setitem__(gpu(2).long(), cpu(2)),
    "gpu indices": lambda: cpu()[gpu(2).long()],
    "gpu scalar index": lambda: cpu()[gpu(1).long()[0]],
    "gather": lambda: gpu().gather(0, torch.tensor([0])),
    "masked_fill": lambda: gpu().masked_fill(cpu() > 0, 0),
    "fill": lambda: cpu().fill_(gpu().sum()),
    "shape only": lambda: gpu().view_as(cpu()).expand_as(cpu()) + gpu(),
    "type_as": lambda: cpu().type_as(gpu()) + gpu(),
    "module left behind": lambda: torch.nn.Linear(4, 4)(gpu(2, 4)),
    "module moved": lambda: torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4)).cuda()(gpu(2, 4)),
    "backward across": backward_across,
}


def outcome(case):
    """The type of what it raises, and its words."""
    try:
        case()
        torch.cuda.synchronize()
    except Exception as error:
        return [type(error).__name__, str(error)]
    return None


if __name__ == "__main__":
    machine = {"gpu": torch.cuda.get_device_name(), "torch": torch.__version__, "triton": triton.__version__}
    print(json.dumps({**machine, "cases": {name: outcome(c) for name, c in {**LAUNCHES, **OPS}.items()}}, indent=1))
