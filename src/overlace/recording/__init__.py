"""Measures programs and devices. Nothing here imports polars, so a bare GPU node can run it."""
