"""Finds a slot of shared memory that is refilled while it is still read, or read before its copy has landed."""

from __future__ import annotations

from typing import Any

from ...ir import Op
from ...ir.mlir.traits import DOTS
from ...machine.events import Listener, SlotEvent
from ...machine.execution import Execution
from ...machine.programs import Programs
from ...model.source import related
from ...sanitizer.diagnostic_log import DiagnosticLog
from ...toolchain.compiler import compile

_TIMELINE_EVENTS = 400


class SlotHazards(Listener):
    """Collects the hazards of a run, and the first program's uses of shared memory for the timeline picture."""

    def __init__(self, execution: Execution) -> None:
        self.execution = execution
        self.events: list[tuple[int | None, SlotEvent]] = []
        self._first: int | None = None
        self._hazards: dict[tuple[Op, Op], dict[str, Any]] = {}

    def on_shared_access(self, frame: Programs, event: SlotEvent) -> None:
        self._first = frame.first if self._first is None else self._first
        if frame.first == self._first and event.rows[0] == 0 and len(self.events) < _TIMELINE_EVENTS:
            self.events.append((frame.trip, event))
        if event.in_flight is not None:
            first = {"event": event, "trip": frame.trip, "program": frame.first + event.rows[0], "count": 0}
            self._hazards.setdefault((event.op, event.in_flight), first)["count"] += len(event.rows)

    def report(self, log: DiagnosticLog) -> None:
        execution = self.execution
        for (op, other), first in self._hazards.items():
            event, program = first["event"], execution.program(first["program"])
            in_tensor_memory, shape = event.buffer.name == "ttng.tmem_alloc", event.buffer.type.shape
            ring = 1 if event.buffer.operands or (in_tensor_memory and len(shape) == 2) else shape[0]
            when = "outside the loop" if first["trip"] is None else f"iteration {first['trip']}"
            if in_tensor_memory:
                rule, use = "pipeline/tensor-memory", "read" if "read" in event.action else "overwritten"
                message = f"this value's tensor memory is {use} while a dot in flight still uses it"
                ops = [(op, "this too"), (other, "the dot that has not been waited for")]
            elif event.action in ("fill", "store"):
                rule, reader = "pipeline/early-refill", "dot" if other.name in DOTS else "copy"
                message = f"this value's shared-memory slot is refilled while a {reader} in flight still reads it"
                ops = [(op, "this slot too"), (other, f"the {reader} that has not been waited for")]
            else:
                rule = "pipeline/early-read"
                message = "this value's shared-memory slot is read before the copy into it has been waited for"
                ops = [(other, ""), (op, "the read that comes too soon")]
            fields: dict[str, Any] = {
                "message": message,
                "example": f"program {program}, {when}, slot {event.slot} of a ring of {ring}",
                "details": {"program": list(program), "iteration": first["trip"], "slot": event.slot, "ring": ring},
                "picture": self.timeline(),
            }
            latent = other.name in DOTS and _dots_are_serialised(execution)
            if latent:
                fields["message"] += (
                    ". This binary is safe all the same, by accident: ptxas makes every dot in it wait. "
                    "A small change to the kernel can end that"
                )
            fields["details"]["latent"] = latent
            severity = "warning" if latent else "error"
            log.note(rule, severity, [execution.place(ops[0][0])], ops, first["count"], fields.copy)

    def timeline(self, extra: tuple[dict[str, Any], ...] = ()) -> dict[str, Any]:
        """Each event names its row (a slot), the line of its op, and the iteration."""
        events = []
        for trip, event in self.events:
            owner = related(self.execution.place(event.buffer))
            events.append(
                {
                    "trip": trip,
                    "row": [event.buffer.number, event.slot],
                    "label": f"{_subject(owner.code)} (line {owner.line}), slot {event.slot}",
                    "action": event.action,
                    "op": event.op.number,
                    "what": "dot" if event.op.name in DOTS else "copy",
                    "line": self.execution.place(event.op)[1],
                    "conflict": event.in_flight is not None,
                }
            )
        return {"type": "timeline", "events": events, "early": list(extra)}


def _dots_are_serialised(execution: Execution) -> bool:
    """Where ptxas cannot keep a function's dots in flight, it waits for each at once, and says so."""
    compiled = compile(execution.launch, execution.compiled.triton, execution.compiled.arch)
    return "wgmma.mma_async instructions are serialized" in compiled.stages.get("ptxas", "")


def _subject(code: str) -> str:
    name, assigns, _ = code.partition("=")
    return name.strip(" +-*") if assigns and len(name) < 24 and "(" not in name else "a buffer"
