"""Fitted models, and the files that hold them."""
