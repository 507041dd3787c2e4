"""Adds rows to a dataset: which inputs are new, and what their steps take from it."""
