"""The center's HTTP endpoints: health, metrics and the live page."""
