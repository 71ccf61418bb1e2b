"""Flower through its legacy gRPC API, its fastest path: XGBoost bagging, and empty rounds."""

import math
import time
from pathlib import Path

from flwr.client import Client, start_client
from flwr.common import Code, FitIns, FitRes, Parameters, Status
from flwr.server import ServerConfig, start_server
from flwr.server.strategy import FedAvg, FedXgbBagging

from benchmarks.peers.plan import EMPTY_STEPS, TREES, Plan, play, wait_for

BAGGING_RATE = 0.2  # its best of 0.075, 0.1, 0.2 and 0.3 on a table like the generated one


def reply(*tensors: bytes) -> FitRes:
    return FitRes(Status(Code.OK, ""), Parameters(list(tensors), ""), num_examples=1, metrics={})


class Empty(Client):
    def fit(self, ins: FitIns) -> FitRes:
        return reply()


class Bagging(Client):
    """Adds one tree to the server's model, and sends that tree alone."""

    def __init__(self, plan: Plan, rank: int) -> None:
        from benchmarks.peers import run_xgboost as trees  # the empty client must not pay for it

        self.trees = trees
        self.rows = trees.matrix(plan, trees.cells(plan, "train", rank))
        self.parameters = trees.parameters(plan) | {"eta": BAGGING_RATE, "base_score": 0.5}

    def fit(self, ins: FitIns) -> FitRes:
        so_far = next(map(self.trees.load, ins.parameters.tensors), None)
        model = self.trees.xgboost.train(self.parameters, self.rows, 1, xgb_model=so_far)
        return reply(bytes(model[model.num_boosted_rounds() - 1].save_raw("json")))


def everyone(plan: Plan) -> dict[str, object]:
    """Every client fits in every round, and no round is spent on evaluation."""
    return {
        "min_fit_clients": plan.sites,
        "min_available_clients": plan.sites,
        "min_evaluate_clients": 0,
        "fraction_evaluate": 0,
        "initial_parameters": Parameters([], ""),
    }


def serve(plan: Plan, strategy: FedAvg, rounds: int) -> None:
    address = f"127.0.0.1:{plan.listen}"
    start_server(server_address=address, config=ServerConfig(rounds), strategy=strategy)


def join(plan: Plan, client: Client) -> None:
    wait_for(plan.listen)
    start_client(server_address=f"127.0.0.1:{plan.dial}", client=client, insecure=True)


def bagging_server(plan: Plan) -> None:
    strategy = FedXgbBagging(**everyone(plan))
    serve(plan, strategy, math.ceil(TREES / plan.sites))
    for rank in range(plan.sites):
        plan.model(rank).write_bytes(strategy.global_model)


def bagging_site(plan: Plan, rank: int) -> None:
    join(plan, Bagging(plan, rank))


def empty_server(plan: Plan) -> None:
    starts = []

    def clock(_: int) -> dict[str, float]:
        starts.append(time.perf_counter())
        return {}

    serve(plan, FedAvg(on_fit_config_fn=clock, **everyone(plan)), EMPTY_STEPS + 1)
    Path(plan.out, "starts").write_text(" ".join(map(str, starts)))


def empty_site(plan: Plan, rank: int) -> None:
    join(plan, Empty())


if __name__ == "__main__":
    play(bagging_server, bagging_site, empty_server, empty_site)
