"""Files, processes, progress, errors and numerics: what every other layer stands on."""
