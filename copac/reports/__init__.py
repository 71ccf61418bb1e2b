"""A finished job, for people and for programs."""
