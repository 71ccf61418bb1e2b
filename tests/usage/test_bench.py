"""The benchmark's own parts, without the peers."""

import subprocess
import sys

import numpy as np
import pytest

from benchmarks.bench import page, rivals
from benchmarks.bench.contender import Copac
from benchmarks.bench.figures import Cost, Empty, Figures, Results, mean_gap
from benchmarks.bench.processes import Processes
from benchmarks.bench.tables import Encoded, Tables, encode, generate
from copac.common.errors import CopacError, InputError


def write(folder, **files):
    for name, text in files.items():
        part, site = name.split("_")
        (folder / part).mkdir(exist_ok=True)
        (folder / part / f"{site}.csv").write_text(text)


def test_the_peers_get_one_numbering_of_columns_and_classes(tmp_path):
    write(
        tmp_path,
        train_a="x,colour,y\n1,red,yes\n,red,no\n9,red,\n",
        train_b="y,colour,x\nyes,blue,3\n",
        test_a="x,colour,y\n4,blue,no\n",
        test_b="x,colour,y\n5,red,yes\n",
    )
    encoded = encode(Tables(tmp_path, "y"), tmp_path / "arrays")
    assert encoded == Encoded(tmp_path / "arrays", sites=2, rows=3, columns=2, classes=2)
    expected = {
        "train-0": [[1, 0, 1, 1], [np.nan, 0, 1, 0]],
        "train-1": [[3, 1, 0, 1]],
        "test-0": [[4, 1, 0, 0]],
        "test-1": [[5, 0, 1, 1]],
    }
    for name, cells in expected.items():
        np.testing.assert_array_equal(np.load(encoded.folder / f"{name}.npz")["cells"], cells)


def test_a_wrong_folder_or_label_is_refused(tmp_path):
    write(tmp_path, train_a="x,y\n", train_b="x,y\n", test_a="x,y\n")
    with pytest.raises(InputError, match=r"needs train/SITE\.csv and test/SITE\.csv"):
        Tables(tmp_path, "y")
    write(tmp_path, test_b="x,y\n")
    with pytest.raises(InputError, match="no column 'label'"):
        Tables(tmp_path, "label")


def test_memory_is_each_process_own_peak(tmp_path):
    ballast = np.ones(20_000_000)  # the parent's size must not show in a child's
    program = "import time; x = b'x' * {}; del x; time.sleep(1)"
    with Processes(tmp_path, weigh=True) as run:
        for name, size in {"small": 0, "large": 60_000_000}.items():
            run.start(name, sys.executable, "-S", "-c", program.format(size))
        assert run.wait(["small", "large"]) >= 1
    assert run.peaks["small"] < 30e6 < 60e6 < run.peaks["large"] < ballast.nbytes


def test_a_process_that_fails_ends_the_run_and_the_others(tmp_path):
    with pytest.raises(CopacError, match="center ended with status 1:\nno port"):  # noqa: SIM117
        with Processes(tmp_path) as run:
            run.start("site0", "sleep", 600)
            run.start("center", "sh", "-c", "echo no port; exit 1")
            run.wait(["site0"])


def test_a_step_is_timed_from_start_to_start():
    assert mean_gap("10.0 10.5 12.0") == 1


def test_only_the_results_on_the_page_are_rewritten(tmp_path):
    def figures(error, size, seconds=2.0):
        return Figures(Cost(error, size // 4, 3 * size // 4, 0, 90_000_000, None), seconds)

    methods = {
        "copac": figures(0.08, 1_000_000, seconds=3),
        "exact": figures(0.04, 1_000_000),
        "trees": figures(0.07, 1_000_000),
        "xgboost": figures(0.07, 2_000_000_000),
        "xgboost-16": figures(0.07, 100_000_000),
        "rows": figures(0.0, 8_000_000),
        "alone": figures(0.1, 0),
    }
    empty = {"copac": Empty(0.002, 1), "flower": Empty(0.008, 1)}
    linked = {"copac": 9.0, "xgboost-16": 45.0}
    results = Results(
        "Made up", Encoded(tmp_path, 4, 1000, 2, 3), methods, empty, linked, 0.06, 0, 1
    )
    text = page.write(results, tmp_path)

    assert "| copac | 8.00% | 1 MB | 0 | 3.0 s | 90 MB | – |" in text
    assert "| Bytes, against federated XGBoost | 1/2,000 |" in text
    assert "| Bytes, against the compressed rows alone | 0.50 |" in text
    assert "| Launch to models, against federated XGBoost | 1.50 |" in text
    assert "| An empty step, against Flower's empty round | 0.25 |" in text
    assert "| Over the link, against 16 bins | 0.20 |" in text
    old, new = page.PAGE.read_text(), (tmp_path / "benchmarks.md").read_text()
    before, after = old.split(page.BEGIN)[0], old.split(page.END)[1]
    assert new == f"{before}{page.BEGIN}\n\n{text}\n\n{page.END}{after}"
    assert (tmp_path / page.PLOT).read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_copac_is_measured_through_its_commands(tmp_path):
    tables = generate(tmp_path / "tables", 2000)
    for name in ("cost", "empty"):
        (tmp_path / name).mkdir()
    cost = Copac(tables).cost(tmp_path / "cost")
    assert 0.05 < cost.error < 0.4
    assert cost.rows_sent == 0
    assert min(cost.bytes_up, cost.bytes_down) > 10_000
    assert min(cost.site_memory, cost.center_memory) > 30e6
    assert Copac(tables).empty(tmp_path / "empty", weigh=False).seconds > 0


@pytest.mark.system
def test_the_peers_run_only_where_loopback_is_the_one_network():
    check = f"{sys.executable} -c 'from benchmarks.bench.rivals import *; check_isolated()'"

    def run(script):
        command = rivals.isolated("sh", "-c", script)
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert run(check).returncode == 0
    wire = "ip link add v0 type veth peer name v1 && ip link set v0 up && ip link set v1 up"
    wired = run(f"{wire} && sleep 1 && {check}")
    assert "only where loopback is the one network" in wired.stderr
