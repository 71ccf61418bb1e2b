"""Private files and databases."""
