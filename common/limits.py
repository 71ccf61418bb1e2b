"""The stated limits. Input past one is refused at once."""

PROTOCOL = 4

CHUNK_BYTES = 128 * 1024
MESSAGE_BYTES = 256 * 1024 * 1024
WORKBOOK_BYTES = 512 * 1024 * 1024
SPARSE_CELLS = 5_000_000  # the extent of a worksheet that is nine tenths empty
LINE_LENGTH = 1_000_000
SITES = 2000
VALIDATED_SITES = 100  # each has a fit of its own, in which all the others take part
COLUMNS = 2000
GROUPS = 20  # of a description
TERMS = 300  # of a regression
CLASSES = 200
SUBGROUPS = 30
QUEUED_JOBS = 100
JOBS_AT_A_SITE = 8
NAME_LENGTH = 100
HESSIAN_FEATURES = 2000
VOTE_DEPTH = 4  # of votes and blends within each other
NETWORK_WEIGHTS = 4_000_000
TREE_LEAVES = 4096
JOB_ID = "[0-9a-f]{12}"
EXPRESSION_LENGTH = 10_000  # characters
EXPRESSION_DEPTH = 64
EXPRESSION_PARTS = 5000  # columns, literals and operations
DERIVED_LENGTH = 2000  # characters of a text that an expression makes
DERIVED_COLUMNS = 100
FILTERS = 50
