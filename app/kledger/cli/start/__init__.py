"""The commands that a new user starts with."""
