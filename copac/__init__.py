"""Collaborative learning with a certificate for each site."""
