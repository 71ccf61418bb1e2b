"""The peers' own programs, which run in an environment of their own."""
