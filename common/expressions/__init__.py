"""The expressions of `--derive` and `--where`: checked trees over one row's cells."""
