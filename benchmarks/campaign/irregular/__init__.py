"""The nested loops' strategies beside cuSPARSE."""
