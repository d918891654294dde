"""`record`: refreshes the GPU recordings that notebooks replay."""
