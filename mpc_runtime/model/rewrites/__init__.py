"""Rewrites of a graph: spelled-out functions, attention and its masks, quantised layers, and exact rounding."""
