"""The data that the layers pass to each other: launches, findings, reports and options."""
