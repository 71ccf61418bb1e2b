"""Runs a player: its connection, its jobs and its state."""
