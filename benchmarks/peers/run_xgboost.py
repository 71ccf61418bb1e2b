"""XGBoost three ways: federated, on rows sent to one place, and at each site alone."""

import socket
import zlib
from typing import Any

import numpy as np
import xgboost
from xgboost import collective, federated

from benchmarks.peers.plan import TREES, Plan, play, wait_for


def parameters(plan: Plan) -> dict[str, Any]:
    """XGBoost's defaults: depth 6, and a rate of 0.3."""
    common = {"max_bin": plan.bins, "nthread": plan.threads}
    if plan.classes == 2:
        return common | {"objective": "binary:logistic"}
    return common | {"objective": "multi:softprob", "num_class": plan.classes}


def cells(plan: Plan, part: str, rank: int) -> np.ndarray:
    """Float32, with the label in the last column."""
    return np.load(plan.table(part, rank))["cells"]


def matrix(plan: Plan, table: np.ndarray) -> xgboost.DMatrix:
    return xgboost.DMatrix(table[:, :-1], table[:, -1], nthread=plan.threads)


def load(model: bytes) -> xgboost.Booster:
    return xgboost.Booster(model_file=bytearray(model))


def alone(plan: Plan, rank: int) -> None:
    model = xgboost.train(parameters(plan), matrix(plan, cells(plan, "train", rank)), TREES)
    plan.model(rank).write_bytes(model.save_raw())


def federated_server(plan: Plan) -> None:
    federated.run_federated_server(n_workers=plan.sites, port=plan.listen)


def federated_site(plan: Plan, rank: int) -> None:
    wait_for(plan.listen)
    with collective.CommunicatorContext(
        dmlc_communicator="federated",
        federated_server_address=f"127.0.0.1:{plan.dial}",
        federated_world_size=plan.sites,
        federated_rank=rank,
    ):
        alone(plan, rank)  # inside the context, the same call sums histograms over all sites


def pack(table: np.ndarray) -> bytes:
    """Lossless. Bytes of like significance go side by side, where they deflate best."""
    planes = table.view(np.uint8).reshape(len(table), -1).T
    return zlib.compress(planes.tobytes())


def unpack(packed: bytes, columns: int) -> np.ndarray:
    planes = np.frombuffer(zlib.decompress(packed), np.uint8).reshape(4 * columns, -1)
    return np.ascontiguousarray(planes.T).view(np.float32)


def rows_site(plan: Plan, rank: int) -> None:
    table = cells(plan, "train", rank)
    packed = pack(table)
    wait_for(plan.listen)
    with socket.create_connection(("127.0.0.1", plan.dial)) as center:
        center.sendall(np.array([rank, table.shape[1], len(packed)], "<u8").tobytes() + packed)
        plan.model(rank).write_bytes(zlib.decompress(center.makefile("rb").read()))


def rows_server(plan: Plan) -> None:
    sites, tables = [], {}
    with socket.create_server(("127.0.0.1", plan.listen)) as server:
        while len(tables) < plan.sites:
            site = server.accept()[0]
            with site.makefile("rb") as stream:
                if header := stream.read(24):  # none from a site that only looks for the port
                    rank, columns, length = np.frombuffer(header, "<u8").tolist()
                    tables[rank] = unpack(stream.read(length), columns)
                    sites.append(site)
    pooled = matrix(plan, np.concatenate([tables[rank] for rank in sorted(tables)]))
    model = xgboost.train(parameters(plan) | {"nthread": 0}, pooled, TREES)
    packed = zlib.compress(model.save_raw())
    for site in sites:
        with site:
            site.sendall(packed)


def score(plan: Plan) -> None:
    """Prints the error over all sites' test rows."""
    wrong = []
    for rank in range(plan.sites):
        table = cells(plan, "test", rank)
        chances = load(plan.model(rank).read_bytes()).predict(xgboost.DMatrix(table[:, :-1]))
        guesses = chances > 0.5 if plan.classes == 2 else chances.argmax(axis=1)
        wrong.append(guesses != table[:, -1])
    print(np.concatenate(wrong).mean())


if __name__ == "__main__":
    play(alone, federated_server, federated_site, rows_server, rows_site, score)
