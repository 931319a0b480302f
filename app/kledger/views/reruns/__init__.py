"""Reruns, and the agents that take them."""
