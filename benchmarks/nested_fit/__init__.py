"""Fits the default models of `nested`."""
