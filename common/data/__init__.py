"""Tables, the agreed schema, and rows laid out in it."""
