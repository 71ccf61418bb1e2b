"""The numbers of rows at which a subject's part of a sum may be capped."""

import numpy as np

SUBJECT_ROWS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256, 1024])
STEPS = np.diff(SUBJECT_ROWS, prepend=0)
