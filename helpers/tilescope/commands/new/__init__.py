"""`new`: a notebook and a page about a user's script."""
