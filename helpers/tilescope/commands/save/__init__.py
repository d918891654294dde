"""`tilescope save`: from a big job to the one launch that went wrong."""
