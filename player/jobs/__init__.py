"""The site's half of each kind of job."""
