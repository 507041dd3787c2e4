"""Pretrained tokenizers and encoders: finding, loading and running them."""
