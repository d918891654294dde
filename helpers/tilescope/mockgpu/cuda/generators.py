"""Mocks CUDA's random generators. They draw as the CPU's do, and keep an offset for libraries' own kernels."""

from __future__ import annotations

import struct
from typing import Any

import torch

from ...util.patching import Patches
from ...util.tensors import unobserved

__tracebackhide__ = True  # for pytest
_Generator = torch.Generator
_MOST_STATES = 1024


class _Philox:
    """What a GPU's generator has beyond the CPU's."""

    device = torch.device("cuda", 0)
    _offset = 0

    def get_offset(self) -> int:
        return self._offset

    def set_offset(self, offset: int) -> Any:
        self._offset = int(offset)
        return self

    def graphsafe_get_state(self) -> Any:
        return self

    def graphsafe_set_state(self: Any, other: Any) -> Any:
        self.set_state(other.get_state())
        return self.set_offset(other.get_offset())


class _Own(_Philox, torch.Generator):
    """From `torch.Generator("cuda")`. torch's ops take it, so it is one of theirs."""

    def manual_seed(self, seed: int) -> Any:
        self._offset = 0
        return super().manual_seed(seed)

    def clone_state(self) -> Any:
        return _Own().graphsafe_set_state(self)


class _OnHost(torch.Generator):
    """From `torch.Generator()` during a check. One that was made earlier is welcome on the GPU too."""


class _Default(_Philox):
    """Tensors on the pretended device draw from the CPU's default generator, so this one seeds that."""

    def __init__(self) -> None:
        self._saved: dict[tuple[int, int], torch.Tensor] = {}  # the CPU's state behind each that was handed out

    def manual_seed(self, seed: int) -> _Default:
        torch.default_generator.manual_seed(int(seed))
        self._offset = 0
        return self

    def seed(self) -> int:
        return self.manual_seed(torch.default_generator.seed()).initial_seed()

    def initial_seed(self) -> int:
        return int(torch.initial_seed())

    def get_state(self) -> torch.Tensor:
        """Gives the seed and the offset. The offset moves on if torch has drawn since this state was last given."""
        seed = self.initial_seed()
        with unobserved():
            now = torch.default_generator.get_state()
            while not torch.equal(self._saved.setdefault((seed, self._offset), now), now):
                self._offset += 4
        if len(self._saved) > _MOST_STATES:
            del self._saved[next(iter(self._saved))]
        return torch.tensor(list(struct.pack("<QQ", seed, self._offset)), dtype=torch.uint8, device="cpu")

    def set_state(self, state: torch.Tensor) -> None:
        seed, offset = struct.unpack("<QQ", bytes(state.view(torch.uint8).tolist()))
        if (seed, offset) in self._saved:
            torch.default_generator.set_state(self._saved[seed, offset])
        elif seed != self.initial_seed():
            self.manual_seed(seed)
        self._offset = offset

    def clone_state(self) -> Any:
        clone = _Own().set_offset(self._offset)
        clone.set_state(torch.default_generator.get_state())
        return clone

    def graphsafe_set_state(self, other: Any) -> Any:
        if other is not self:
            torch.default_generator.set_state(other.get_state())
        return self.set_offset(other.get_offset())


class _AnyGenerator(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, (_Generator, _Philox))

    def __call__(cls, device: Any = "cpu") -> Any:
        return _Own() if isinstance(device, int) or torch.device(device or "cpu").type == "cuda" else _OnHost()


def refuse_foreign_generator(generator: Any, on_gpu: bool) -> None:
    """Raises as torch does when a tensor is drawn on one device with a generator of the other."""
    if isinstance(generator, _OnHost if on_gpu else _Philox):
        wanted, found = ("cuda", "cpu") if on_gpu else ("cpu", "cuda")
        raise RuntimeError(f"Expected a '{wanted}' device type for generator but found '{found}'")


def mock_generators(patches: Patches) -> None:
    generator = _Default()
    stand_ins = {
        "default_generators": (generator,),
        "initial_seed": generator.initial_seed,
        "get_rng_state": lambda device=None: generator.get_state(),
        "get_rng_state_all": lambda: [generator.get_state()],
        "set_rng_state": lambda state, device=None: generator.set_state(state),
        "set_rng_state_all": lambda states: generator.set_state(states[0]),
        **dict.fromkeys(("manual_seed", "manual_seed_all"), lambda seed: generator.manual_seed(seed) and None),
        **dict.fromkeys(
            ("seed", "seed_all"), lambda: None
        ),  # `torch.seed()` has seeded the CPU's, and returns that seed
    }
    for name, stand_in in stand_ins.items():
        patches.set(torch.cuda, name, stand_in)
        patches.set(torch.cuda.random, name, stand_in)
    patches.set(torch, "Generator", _AnyGenerator("Generator", (), {}))
