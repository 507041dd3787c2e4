"""Columns of encoded images, and their pixels."""
