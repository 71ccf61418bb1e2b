"""Everything that decides what may leave a site."""
