"""What the benchmark measures."""

from dataclasses import dataclass

from benchmarks.bench.tables import Encoded

LINK = {"delay": 0.025, "bytes_per_second": 100e6 / 8}  # each way, for each site


@dataclass(frozen=True)
class Cost:
    """From the run through the proxy."""

    error: float  # over all sites' test rows
    bytes_up: int
    bytes_down: int
    rows_sent: int
    site_memory: int  # the peak of the largest
    center_memory: int | None
    round_trips: int | None = None

    @property
    def bytes(self) -> int:
        return self.bytes_up + self.bytes_down


@dataclass(frozen=True)
class Figures:
    cost: Cost
    seconds: float  # from launch to models, with no proxy in the way


@dataclass(frozen=True)
class Empty:
    """A step in which nothing is computed."""

    seconds: float
    site_memory: int


@dataclass(frozen=True)
class Results:
    name: str
    tables: Encoded
    methods: dict[str, Figures]  # "larger" is copac on the larger table
    empty: dict[str, Empty]
    linked: dict[str, float]  # from launch to models, over a wide-area link
    tuned: float  # the error of LightGBM on the pooled rows
    larger_rows: int
    repeat: int


def site_memory(peaks: dict[str, int]) -> int:
    return max(peak for name, peak in peaks.items() if name.startswith("site"))


def mean_gap(starts: str) -> float:
    """Of clock readings, one at the start of each step."""
    first, *later = map(float, starts.split())
    return (later[-1] - first) / len(later)
