"""Checking many candidates at once, on this machine's devices or on a Ray cluster."""
