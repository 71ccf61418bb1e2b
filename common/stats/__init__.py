"""Exact bounds, and the sizes of tests."""
