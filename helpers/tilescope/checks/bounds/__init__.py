"""out-of-bounds: an access outside its tensor, its tile or the lifetime of its memory."""
