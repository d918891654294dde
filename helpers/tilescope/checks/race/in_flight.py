"""Finds shared memory that is used while an async op on it is in flight.

Only a Gluon kernel places its own waits, and only there does the checked run have shared memory.
"""

from __future__ import annotations

from ...machine.events import SlotEvent
from ...machine.programs import Programs
from ..base import Check


class InFlight(Check):
    """Reports a use of a slot that comes before its wait."""

    def on_shared_access(self, frame: Programs, event: SlotEvent) -> None:
        other = event.in_flight
        if other is None:
            return
        verb = "written" if event.action in ("fill", "store") else "read"
        fields = {
            "message": f"this shared memory is {verb} while an async op on it is still in flight",
            "example": f"program {self.execution.program(frame.first + event.rows[0])}, slot {event.slot}",
            "advice": "wait for that op first, or give each op in flight a slot of its own",
        }
        ops = [(event.op, f"it is {verb} too soon here too"), (other, "the op that has not been waited for")]
        self.diagnostics.note("race/in-flight", "error", [other], ops, len(event.rows), fields.copy)
