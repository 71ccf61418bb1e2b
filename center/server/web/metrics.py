"""Renders the center's status as Prometheus metrics."""

from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from copac.common import pb

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
STATES = ("waiting", "running", "done", "failed", "cancelled")
TRAFFIC = {
    "rows_sent": "Distinct rows that left sites",
    "rows_down": "Rows delivered to sites",
    "messages": "Messages either way",
    "bytes_up": "Bytes towards the center",
    "bytes_down": "Bytes towards the sites",
    "bytes_repeated": "Bytes sent a second time after a fault",
    "rows_repeated": "Rows sent a second time after a fault",
}


def render(status: pb.StatusResponse) -> bytes:
    """Returns the status, and the process's own figures, in Prometheus's text format."""
    registry = CollectorRegistry()
    registry.register(_Status(status))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


class _Status(Collector):
    def __init__(self, status: pb.StatusResponse) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        players = {player.name: player for player in self._status.players}
        for field, text in (("connected", "1 if the player is connected"), ("rows", "Rows held")):
            values = {name: getattr(player, field) for name, player in players.items()}
            yield _gauge(f"site_{field}", text, "site", values)
        for field, text in TRAFFIC.items():
            values = {name: getattr(player.traffic, field) for name, player in players.items()}
            yield _gauge(f"site_{field}", f"{text}, in the running job", "site", values)

        expiries = {each.holder: each.expires for each in self._status.certificates}
        text = "When the certificate expires"
        yield _gauge("certificate_expiry_timestamp_seconds", text, "holder", expiries)

        # Prometheus keeps the label "job" for itself.
        jobs = {job.job: job for job in self._status.jobs}
        counts = Counter(job.state for job in jobs.values())
        by_state = {state: counts[state] for state in STATES}
        yield _gauge("jobs", "Unfinished and recent jobs", "state", by_state)
        for field in ("round", "step"):
            values = {name: getattr(job, field) for name, job in jobs.items()}
            yield _gauge(f"job_{field}", f"The {field} that the job has reached", "job_id", values)
        for field, text in TRAFFIC.items():
            values = {name: getattr(job.totals, field) for name, job in jobs.items()}
            yield _gauge(f"job_{field}", text, "job_id", values)


def _gauge(name: str, text: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"copac_{name}", text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
