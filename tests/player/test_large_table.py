"""A real player holds a large table in little more than its size in double precision."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.processes import until

ROWS, COLUMNS = 5_000_000, 20


def write(path, blocks):
    """Joins every one of 5,000 left halves to each right half, so no two rows are alike."""
    random = np.random.default_rng(0)
    left, right = (
        [",".join(f"{value:.5f}" for value in row) for row in random.normal(size=(n, COLUMNS // 2))]
        for n in (5000, blocks)
    )
    with path.open("w") as file:
        print(*(f"x{j}" for j in range(COLUMNS)), "disease", sep=",", file=file)
        for end in right:
            file.write("".join(f"{start},{end},{start[0] == '-'}\n" for start in left))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_five_million_rows_load_in_little_more_than_their_size(processes, tmp_path):
    def peak(name, blocks):
        write(tmp_path / "table.csv", blocks)
        processes.player(name, tmp_path / "table.csv")
        until(lambda: name in processes.connected(), 800)
        (tmp_path / "table.csv").unlink()
        status = Path(f"/proc/{processes.running[name].pid}/status").read_text()
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])

    processes.center()
    idle, loaded = peak("small", 1), peak("large", ROWS // 5000)
    assert {player["rows"] for player in processes.status()["players"]} == {5000, ROWS}
    ratio = (loaded - idle) / (8 * ROWS * COLUMNS)
    print(f"idle {idle / 1e6:.0f} MB, peak {loaded / 1e6:.0f} MB: {ratio:.2f} times float64")
    assert ratio <= 1.6
