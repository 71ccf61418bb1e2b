"""Simulated sites with a known target and rows that never run out."""
