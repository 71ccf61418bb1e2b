"""The player: one site's table, policy and half of each algorithm."""
