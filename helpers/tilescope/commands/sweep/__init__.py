"""`sweep`: one script or launch in every combination of releases and options."""
