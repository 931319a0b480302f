"""Evaluations, and the scores of their kernels."""
