"""The steps that made a dataset, applied to requests and to other data."""
