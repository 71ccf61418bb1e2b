"""The options of `copac adapt`: those of a training job, and of a site, that need no center."""

JOB_OPTIONS = (
    "positive",
    "time",
    "horizon",
    "sensitivity",
    "holdout",
    "delta",
    "seed",
    "derive",
    "where",
    "first",
)
SITE_OPTIONS = ("query", "dictionary", "encoding", "group", "independent_rows", "keep", "noise")
