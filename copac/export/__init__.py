"""Writes models for use without copac."""
