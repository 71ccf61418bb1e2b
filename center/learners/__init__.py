"""Learners: each gives the sites of a mixture a model for it."""
