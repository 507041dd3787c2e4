"""What a stored dataset says of itself."""
