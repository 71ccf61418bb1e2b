"""The site's half of each algorithm: a post in, a reply out."""
