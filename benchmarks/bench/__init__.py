"""`make bench`: speed, scale and liveness, through a real server."""
