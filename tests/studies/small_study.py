"""A study of the tables in `tests/harness.py`, which is over in a moment."""

SITES = ("east", "north", "south")
TEXT = """
title = "Colours & <outcomes>"
label = "label"
privacy = "exact"

[analyses.table1]
kind = "describe"
by = "label"

[analyses.odds]
kind = "regression"
family = "logistic"

[analyses.model]
kind = "train"
model = "linear"
steps = 3
site = ["north", "south"]

[analyses.external]
kind = "evaluate"
model_from = "model"
site = ["east"]
"""
NAMES = ["table1", "odds", "model", "external"]


def written(folder, text=TEXT):
    path = folder / "study.toml"
    path.write_text(text, encoding="utf-8")
    return path


def before_the_model(analysis):
    """The study's text with one more analysis."""
    return TEXT.replace("[analyses.model]", f"{analysis}\n[analyses.model]")


# The first fails at the center, and the second at the sites: neither shows in a table's outline.
TOO_FEW_BYTES = '[analyses.broken]\nkind = "describe"\nmax_bytes = 900\n'
NOT_COUNTS = '[analyses.broken]\nkind = "train"\ntask = "poisson"\nlabel = "a"\n'

# Each is a text, what replaces it, and a pattern of the error.
MISTAKES = [
    ('["east"]', '["eats"]', "analysis 'external': it names 'eats'"),
    ("steps = 3", 'columns = ["color"]', "analysis 'model': --columns .*'colour'"),
    ('site = ["east"]', 'where = "colr = 1"', "analysis 'external': --where .*'colour'"),
    ('family = "logistic"', 'family = "linear"\nformula = "a ~ d"', "analysis 'odds': .*'d'"),
]
