"""The center's HTTP address: health, metrics and the live page."""
