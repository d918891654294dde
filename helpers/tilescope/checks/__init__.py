"""One file for each kind of finding. A check listens to the machine; `examine` runs them all on one launch."""
