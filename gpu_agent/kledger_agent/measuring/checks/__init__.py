"""Deciding whether a candidate's outputs are right."""
