"""A study on the analyst's side: its file, its folder of results, and how it is run."""
