"""Addresses, TLS, and streams of frames."""
