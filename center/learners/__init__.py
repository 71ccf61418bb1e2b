"""Learners: each gives the sites of a mixture a model for it.

`relay.py` is the default, and sends no row. The learners that send rows are `pooled.py`,
`adaboost.py`, `smoothboost.py` and `hard_rows.py`, and `course.py` has what they share.
"""
