"""Exact bounds, the sizes of tests, and the metrics of held-out rows."""
