"""`tilescope fuzz`: from tests that pass to an input that fails."""
