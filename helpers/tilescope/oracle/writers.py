"""Finds the program and the store that last wrote each element of a tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..machine.execution import Execution
from ..model.elements import Origin, Writers
from ..model.options import Limits
from ..sanitizer.stores import Stores, Writes
from ..toolchain import releases
from ..toolchain.compiler import compile
from ..util.errors import TilescopeError
from ..util.numerics import Array
from ..util.tensors import unobserved

LARGEST = 1 << 26  # elements of a storage that is mapped one by one


def offsets(shape: Sequence[int], strides: Sequence[int], offset: int) -> Array:
    """Gives each element's position in its storage."""
    terms = (axis * stride for axis, stride in zip(np.indices(shape, sparse=True), strides))
    return np.asarray(sum(terms, np.array(offset)))


def writers_in(writes: Writes | None, grid: tuple[int, int, int], itemsize: int, index: Array) -> Writers | None:
    """Maps a launch's stores onto the elements at `index` in their storage. Gives None if some were not kept."""
    if writes is None or not writes.whole or (count := int(index.max(initial=0)) + 1) > LARGEST:
        return None
    places, programs, stores = list(writes.places), np.full(count, -1, np.int32), np.full(count, -1, np.int16)
    for store in writes.stores:
        elements, owners = store.lanes()
        elements = elements * store.itemsize // itemsize
        inside = elements < count
        programs[elements[inside]], stores[elements[inside]] = owners[inside], places.index(store.place)
    return Writers(grid, places, programs[index.ravel()], stores[index.ravel()])


def writers_of(origin: Origin, name: str) -> Writers | None:
    """Executes a launch's source on copies, to see who writes its argument `name`. Gives None if it cannot."""
    if name not in origin.writers:
        try:
            origin.writers[name] = _traced(origin, name)
        except TilescopeError:
            origin.writers[name] = None
    return origin.writers[name]


@unobserved()
def _traced(origin: Origin, name: str) -> Writers | None:
    release = origin.triton if releases.is_at_hand(origin.triton) else None  # a recording needs no download
    compiled = compile(origin.launch, release, origin.arch, until="ptx")
    if compiled.failure is not None:
        return None
    execution, stores = Execution(origin.launch, compiled, Limits()), Stores(compiled.place, math.inf)
    execution.execute(execution.module, [stores])
    tensor = execution.launch.tensors()[name]
    index = offsets(tensor.shape, tensor.stride(), tensor.storage_offset())
    return writers_in(stores.by_storage.get(tensor.untyped_storage()), origin.launch.grid, tensor.element_size(), index)
