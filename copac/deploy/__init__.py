"""A center and players on machines of their own."""
