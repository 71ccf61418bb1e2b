"""The site's half of each algorithm: a query in, a release out."""
