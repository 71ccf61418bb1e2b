"""Runs jobs: the blackboard, its store, and the players' streams."""
