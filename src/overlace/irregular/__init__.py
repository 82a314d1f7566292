"""Nested loops of uneven size: their description, strategies, cost model and code."""
