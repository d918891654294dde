"""`check`: runs a subject once, and checks every launch."""
