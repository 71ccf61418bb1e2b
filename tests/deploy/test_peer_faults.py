"""Situations in which users of other federated-learning systems have lost their work.

The byte counts are in test_traffic.py, and a certificate with two names is with the TLS tests.
"""

import asyncio
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import numpy as np
import pandas as pd
import pytest

import copac
from benchmarks.proxy import Proxy
from copac.common.models.file import ModelFile
from copac.common.net.channels import dial
from copac.common.net.tasks import until_first
from copac.player.runtime.connection import stay_connected
from copac.player.runtime.player import Player
from copac.player.runtime.state import State
from copac.predictor import Predictor
from tests import harness
from tests.processes import until

LONG_JOB = {"learner": "smoothboost", "model": "stump", "steps": 150}


def train(frames, label="label", **options):
    return copac.train(frames, label, in_process=True, steps=25, **options)


def error(model, frame, label="label"):
    return np.mean(model.predict(frame) != frame[label].to_numpy())


def test_the_order_of_columns_and_categories_makes_no_difference():
    def turned(frame, order):
        columns = np.random.default_rng(len(order[0])).permutation(frame.columns)
        return frame.assign(colour=pd.Categorical(frame.colour, order))[columns]

    frames = harness.tables(2)
    orders = (["red", "green", "blue"], ["blue", "red", "green"])
    mixed = {name: turned(frames[name], order) for name, order in zip(frames, orders, strict=True)}
    assert train(mixed).model_files == train(frames).model_files


def test_one_site_has_its_own_category_and_a_new_one_counts_as_missing():
    frames = harness.tables(2)
    frames["site0"]["colour"] = frames["site0"].colour.replace("blue", "violet")
    model, rows = train(frames).models["site1"], harness.table(9)
    assert error(model, rows) < 0.25
    common = rows.colour.where(rows.index % 4 > 0)  # a column that is wholly new is refused
    unseen, empty = rows.assign(colour=common.fillna("puce")), rows.assign(colour=common)
    np.testing.assert_array_equal(model.predict_proba(unseen), model.predict_proba(empty))


def test_one_site_lacks_a_class_and_another_has_only_one():
    def graded(seed):
        frame = harness.table(seed, 900).drop(columns="label")
        return frame.assign(label=np.digitize(frame.a, [-0.5, 0.5]))

    frames = {
        "all": graded(0),
        "two": graded(1).query("label < 2"),
        "one": graded(2).query("label == 2"),
    }
    result = train(frames)
    for name, frame in frames.items():
        assert list(result.models[name].classes_) == [0, 1, 2]
        assert error(result.models[name], frame) < 0.1


def test_with_three_classes_the_saved_model_predicts_as_the_trained_one(tmp_path, monkeypatch):
    trained, dumps = {}, ModelFile.dumps

    def keep(file):
        trained[file.certificate.get("site")] = Predictor(file)
        return dumps(file)

    monkeypatch.setattr(ModelFile, "dumps", keep)
    train(harness.tables(2), "colour", out=tmp_path)
    rows = harness.table(9)
    for name in ("site0", "site1"):
        saved = copac.load(tmp_path / "models" / f"{name}.json")
        assert len(saved.classes_) == 3
        np.testing.assert_array_equal(saved.predict_proba(rows), trained[name].predict_proba(rows))


@pytest.fixture
def cluster(processes, clinics):
    """A center, with a way to start two players that share all their rows."""

    def join(share="all", via=None):
        for name in ("east", "west"):
            processes.player(name, clinics[name], "--share-rows", share, via=via)

    processes.center()
    processes.join = join
    return processes


def calm_models(clinics, share="all", **options):
    tables = {name: clinics[name] for name in ("east", "west")}
    return copac.train(tables, "disease", in_process=True, share_rows=share, **options).model_files


@pytest.mark.slow
def test_a_killed_center_goes_on_to_the_same_models_which_predict_offline(cluster, clinics, cli):
    cluster.join()
    job = cluster.submit(2, **LONG_JOB)
    until(lambda: cluster.job(job)["step"] > 3)
    cluster.running["west"].send_signal(signal.SIGSTOP)  # so that the job cannot end first
    assert cluster.job(job)["state"] == "running"
    cluster.kill("center")
    cluster.running["west"].send_signal(signal.SIGCONT)
    cluster.start("center")
    assert cluster.finish(job)["totals"]["bytes_repeated"] > 0
    assert cluster.models(job, ["east", "west"]) == calm_models(clinics, **LONG_JOB)
    cluster.kill("center")
    offline = cli("predict", cluster.folder / "west" / "models" / f"{job}.json", clinics["west"])
    assert len(offline.stdout.splitlines()) == 401


@pytest.mark.slow
@pytest.mark.parametrize("fault", [signal.SIGSTOP, signal.SIGKILL])
def test_status_names_a_frozen_or_dead_player(cluster, fault):
    cluster.join()
    job = cluster.submit(2, **LONG_JOB | {"steps": 10**6})
    until(lambda: cluster.job(job)["step"] > 3)
    cluster.running["west"].send_signal(fault)
    until(lambda: cluster.connected() == {"east"}, seconds=15)
    status = cluster.job(job)
    assert (status["state"], status["detail"]) == ("waiting", "waiting for west to come back")


@pytest.mark.slow
def test_a_cut_in_the_middle_of_a_message_costs_no_allowance(cluster, clinics):
    options = {"learner": "pooled", "model": "linear"}
    with Proxy(cluster.port, cut_after=9000) as proxy:
        cluster.player("east", clinics["east"], "--share-rows", 700, via=proxy.address)
        cluster.player("west", clinics["west"], "--share-rows", 700)
        job = cluster.submit(2, **options)
        report = cluster.finish(job)
        assert proxy.connections == 2
    assert cluster.models(job, ["east", "west"]) == calm_models(clinics, 700, **options)
    cluster.kill("east")
    with closing(State(cluster.folder / "east")) as state:
        assert state.ledger("next", b"").before()[1] == report["sites"]["east"]["rows_sent"] > 500


def serve(member, address, work):
    """Runs `work` while a player of this process stays connected."""

    async def both():
        with ThreadPoolExecutor(1) as worker:
            playing = stay_connected(member, partial(dial, address), worker=worker)
            results.append(await until_first(playing, asyncio.to_thread(work)))

    results = []
    asyncio.run(both())
    return results[0]


@pytest.mark.slow
def test_neither_a_long_computation_nor_a_long_rest_breaks_the_connection(cluster):
    class Slow(Player):
        def answer(self, frame):
            time.sleep(0 if self.jobs else 40)
            return super().answer(frame)

    def rest_then_work():
        until(cluster.connected)
        time.sleep(30)  # six pings; a server with gRPC's defaults hangs up at the third
        return cluster.finish(cluster.submit(1, strategy="local", model="stump"))

    with Proxy(cluster.port, idle_seconds=15) as proxy:
        report = serve(
            harness.player("a", harness.table(0), kind=Slow), proxy.address, rest_then_work
        )
        assert proxy.connections == 1
    assert not report["sites"]["a"]["lost"]


def wide_table(rows):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, 40)).astype("f4"))
    return frame.add_prefix("x").assign(label=(frame[0] > frame[1]).astype(int))


@pytest.mark.slow
def test_a_sample_of_twenty_megabytes_arrives():
    options = {"learner": "pooled", "model": "stump", "sample": 10**6, "share_rows": "all"}
    report = copac.train({"a": wide_table(260_000)}, "label", **options).report
    assert max(step["bytes_up"] for step in report["rounds"][1]["by_step"]) > 20e6
    assert report["totals"]["bytes_repeated"] == 0


@pytest.mark.slow
def test_a_large_message_survives_the_pings_on_a_slow_link(cluster):
    member = harness.player("a", wide_table(25_000), share_rows=None)

    def work():
        return cluster.finish(cluster.submit(1, learner="pooled", model="stump", sample=10**5))

    with Proxy(cluster.port, bytes_per_second=125_000) as proxy:
        assert serve(member, proxy.address, work)["totals"]["bytes_up"] > 2e6
        assert proxy.connections == 1
