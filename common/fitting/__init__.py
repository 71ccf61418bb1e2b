"""Solvers, tree growers and boosting."""
