"""Strategies: each decides what to learn on, and who is finished."""
