"""Holds the lock under which the script's threads take turns at the mock GPU."""

import os
import threading

DEVICE_LOCK = threading.RLock()
os.register_at_fork(after_in_child=DEVICE_LOCK._at_fork_reinit)  # type: ignore[attr-defined]  # its holder is not forked
