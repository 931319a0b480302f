"""Forking a worker into its sandbox, and ending all that it starts."""
