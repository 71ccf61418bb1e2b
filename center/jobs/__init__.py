"""The center's half of each kind of job."""
