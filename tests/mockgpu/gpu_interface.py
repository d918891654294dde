"""Asks torch and Triton what scripts ask of a GPU. `python tests/mockgpu/gpu_interface.py FILE` records a real one."""

import json
import subprocess
import sys

import torch
import triton
import triton.language as tl


@triton.jit
def softmax(x, out, BLOCK: tl.constexpr):
    e = tl.exp(tl.load(x + tl.arange(0, BLOCK)))
    tl.store(out + tl.arange(0, BLOCK), e / tl.sum(e))


def registers():
    x = torch.zeros(1, device="cuda")
    handles = [
        softmax.warmup(x, x, block, grid=(1,), num_warps=1, maxnreg=most) for block, most in ((64, None), (2048, 32))
    ]
    for handle in handles:
        handle._init_handles()
    return [[handle.n_regs, handle.n_spills] for handle in handles]


def members():
    """The public attributes of each object, with their types."""
    objects = {
        "properties": torch.cuda.get_device_properties(0),
        "cuda.Stream": torch.cuda.Stream(),
        "cuda.Event": torch.cuda.Event(),
        "Stream": torch.Stream(),
        "Event": torch.Event(),
        "Generator": torch.Generator("cuda"),
        "default generator": torch.cuda.default_generators[0],
        "CUDAGraph": torch.cuda.CUDAGraph(),
    }
    return {
        name: {key: kind(getattr(value, key)) for key in dir(value) if not key.startswith("_")}
        for name, value in objects.items()
    }


def kind(value):
    return "method" if callable(value) and not isinstance(value, type) else type(value).__name__


def queries():
    """The type that each function gives when it is called bare, if it can be."""
    found = {}
    for module in (torch.cuda, torch.accelerator):
        for name in module.__all__:
            if kind(function := getattr(module, name, None)) == "method" and name not in ("cudart", "seed", "seed_all"):
                try:
                    found[f"{module.__name__}.{name}"] = type(function()).__name__
                except Exception:
                    continue
    return found


def statistics():
    return {module.__name__: sorted(module.memory_stats()) for module in (torch.cuda, torch.accelerator)}


CAPTURED = (
    "x.sum().item()", "x.cpu()", "x.nonzero()", "x[x > 0]", "torch.cuda.synchronize()", "bool(x[0])", "x.tolist()",
    "torch.equal(x, x)", "x[i]", "torch.nn.functional.one_hot(i, 4)", "x + torch.tensor(2.0)", "torch.rand_like(x)",
    "torch.ones(4).cuda()", "torch.tensor([1.0], device='cuda')", "x.__setitem__(x > 0, 1.0)", "x.__setitem__(0, 1.0)",
)  # fmt: skip


def capturable(line):
    names = {"torch": torch, "x": torch.ones(4, device="cuda"), "i": torch.arange(2, device="cuda")}
    eval(line, names)
    try:
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            eval(line, names)
    except RuntimeError:
        return False
    return True


if __name__ == "__main__" and sys.argv[1] in CAPTURED:  # a failed capture spoils its process
    print(capturable(sys.argv[1]))
elif __name__ == "__main__":
    card = torch.cuda.get_device_properties(0)
    children = {line: subprocess.Popen([sys.executable, __file__, line], stdout=subprocess.PIPE) for line in CAPTURED}
    answers = {
        "source": {"card": card.name, "torch": torch.__version__, "triton": triton.__version__},
        "registers": registers(),
        "members": members(),
        "card": {key: getattr(card, key) for key in dir(card) if type(getattr(card, key)) is int},
        "driver": triton.runtime.driver.active.utils.get_device_properties(0),
        "statistics": statistics(),
        "queries": queries(),
        "capturable": {line: b"True" in child.communicate()[0] for line, child in children.items()},
    }
    with open(sys.argv[1], "w") as file:
        json.dump(answers, file, indent=1)
