"""missing-barrier: two threads touch one address, one of them writing, with no barrier between."""
