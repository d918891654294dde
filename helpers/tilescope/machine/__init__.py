"""Memory, values and events. The machine knows no check."""
