"""Runs: one run's view, and finding, listing and counting them."""
