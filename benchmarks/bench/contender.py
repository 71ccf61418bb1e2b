"""Measures copac through its commands."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import copac
from benchmarks.bench.figures import LINK, Cost, Empty, mean_gap, site_memory
from benchmarks.bench.processes import Processes, free_port
from benchmarks.bench.tables import Tables
from benchmarks.peers.plan import wait_for
from benchmarks.proxy import Proxy

COPAC = (sys.executable, "-m", "copac")


@dataclass(frozen=True)
class Copac:
    tables: Tables
    options: tuple[str, ...] = ()

    def cost(self, folder: Path) -> Cost:
        """A center and a player for each site, as they would be deployed."""
        port = free_port()
        with Proxy(port) as proxy, Processes(folder, weigh=True) as run:
            self._job(run, COPAC, port, proxy.port)
        report = json.loads((folder / "report.json").read_text())
        wrong = []
        for rank, file in enumerate(self.tables.files("test")):
            model = copac.load(folder / f"site{rank}" / "models" / f"{report['job']}.json")
            table = self.tables.read(file)
            wrong.append(model.predict(table) != table[self.tables.label].to_numpy())
        return Cost(
            error=float(np.concatenate(wrong).mean()),
            bytes_up=proxy.up,
            bytes_down=proxy.down,
            rows_sent=report["totals"]["rows_sent"],
            site_memory=site_memory(run.peaks),
            center_memory=run.peaks["center"],
            round_trips=report["totals"]["round_trips"],
        )

    def linked(self, folder: Path) -> float:
        port = free_port()
        with Proxy(port, **LINK) as proxy, Processes(folder) as run:
            return self._job(run, COPAC, port, proxy.port)

    def seconds(self, folder: Path) -> float:
        files, label = self.tables.files("train"), self.tables.label
        with Processes(folder) as run:
            options = "--label", label, "--out", folder, *self.options
            run.start("train", *COPAC, "train", *files, *options)
            return run.wait(["train"])

    def empty(self, folder: Path, weigh: bool) -> Empty:
        port, starts = free_port(), folder / "starts"
        command = (sys.executable, "-m", "benchmarks.bench.empty", starts)
        with Processes(folder, weigh) as run:
            self._job(run, command, port, port, "--strategy", "empty")
        return Empty(mean_gap(starts.read_text()), site_memory(run.peaks) if weigh else 0)

    def _job(
        self, run: Processes, command: tuple[object, ...], port: int, dial: int, *options: str
    ) -> float:
        folder, files, address = run.folder, self.tables.files("train"), f"127.0.0.1:{port}"
        listen = ("--listen", address, "--http", "127.0.0.1:0")
        run.start("center", *command, "center", *listen, "--state", folder / "center")
        wait_for(port)
        for rank, file in enumerate(files):
            run.start(
                f"site{rank}",
                *(*command, "player", "--center", f"127.0.0.1:{dial}", "--name", file.stem),
                *("--data", file, "--label", self.tables.label, "--state", folder / f"site{rank}"),
                *("--privacy", "exact"),
            )
        job = ("--center", address, "--sites", len(files), "--out", folder, *options)
        run.start("operator", *command, "run", *job, *self.options)
        return run.wait(["operator"])
