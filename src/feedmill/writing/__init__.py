"""A write: its shards, their staging, and the commit."""
