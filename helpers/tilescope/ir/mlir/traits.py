"""One table of what each op is, for code that reasons about ops and does not execute them."""

from __future__ import annotations

from enum import Flag, auto


class Trait(Flag):
    LOAD = auto()  # of global memory, into a value
    STORE = auto()
    ATOMIC = auto()
    COPY_IN = auto()  # asynchronously, from global into shared memory
    COPY_OUT = auto()  # and back
    ORDERED = auto()  # a load or a store that is atomic: it may acquire or release, and races with no other atomic
    DOT = auto()
    MIXES = auto()  # a lane of its result needs other lanes of its operands
    ELEMENTWISE = auto()
    SPREADS = auto()  # gives its operand more lanes or axes
    REARRANGES = auto()  # gives its operand's lanes in another order or shape


_TABLE = {
    Trait.LOAD: "tt.load tt.descriptor_load tt.descriptor_gather amdg.buffer_load",
    Trait.STORE: "tt.store tt.descriptor_store tt.descriptor_scatter amdg.buffer_store",
    Trait.ATOMIC: "tt.atomic_rmw tt.atomic_cas tt.descriptor_reduce amdg.buffer_atomic_rmw amdg.buffer_atomic_cas "
    "ttng.async_tma_reduce",
    Trait.LOAD | Trait.ORDERED: "tt.atomic_load tt.atomic_poll",
    Trait.STORE | Trait.ORDERED: "tt.atomic_store",
    Trait.COPY_IN: "ttg.async_copy_global_to_local ttng.async_tma_copy_global_to_local "
    "ttng.async_tma_gather amdg.buffer_load_to_local",
    Trait.COPY_OUT: "ttng.async_tma_copy_local_to_global ttng.async_tma_scatter",
    Trait.DOT | Trait.MIXES: "tt.dot tt.dot_scaled ttng.warp_group_dot ttng.tc_gen5_mma ttng.tc_gen5_mma_scaled",
    Trait.MIXES: "tt.reduce tt.scan tt.gather tt.histogram",
    Trait.ELEMENTWISE: "tt.fp_to_fp tt.bitcast tt.clampf tt.precise_divf tt.precise_sqrt tt.extern_elementwise "
    "tt.addptr tt.approx_divf",
    Trait.SPREADS: "tt.splat tt.broadcast tt.expand_dims",
    Trait.REARRANGES: "tt.reshape tt.trans ttg.convert_layout",
}
_ELEMENTWISE_DIALECTS = ("arith", "math")
PROBE = "tilescope-probe:"  # starts the prefix of a `tt.print` that was put in for tracing, and prints nothing


def having(traits: Trait) -> frozenset[str]:
    """The names of the ops that have any of these traits."""
    return frozenset(name for own, names in _TABLE.items() if own & traits for name in names.split())


LOADS, STORES, ATOMICS = having(Trait.LOAD), having(Trait.STORE), having(Trait.ATOMIC)
ACCESSES = LOADS | STORES | ATOMICS
COPIES_IN, DOTS, MIXING = having(Trait.COPY_IN), having(Trait.DOT), having(Trait.MIXES)
READS, WRITES = LOADS | COPIES_IN, STORES | having(Trait.COPY_OUT)  # of global memory, at once or not
ORDERED, SPREADING, REARRANGING = having(Trait.ORDERED), having(Trait.SPREADS), having(Trait.REARRANGES)
_ELEMENTWISE = having(Trait.ELEMENTWISE)


def is_elementwise(name: str) -> bool:
    return name in _ELEMENTWISE or name.partition(".")[0] in _ELEMENTWISE_DIALECTS
