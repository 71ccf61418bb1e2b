"""The center's service, as an operator and as a generic gRPC client meet it."""

import asyncio
import json
import time
from contextlib import closing

import grpc
import pytest
from google.protobuf import descriptor_pool, message_factory
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from copac.center.runtime.center import QueueFullError
from copac.center.runtime.store import Store, StoreError
from copac.common import limits, pb
from copac.common.net.channels import CLIENT_OPTIONS
from copac.common.wire.center_pb2_grpc import CenterStub
from tests import harness


@pytest.mark.slow
def test_an_operators_day(processes, clinics, cli, tmp_path):
    processes.center()
    center = ("--center", processes.address)
    stuck = cli("run", *center, "--sites", 9, "--detach").stdout.strip()
    for name in ("east", "west"):
        processes.player(name, clinics[name], "--approve", "auto")
    quick = ("--strategy", "local", "--model", "stump", "--detach")
    queued = cli("run", *center, "--site", "east", "west", *quick).stdout.strip()
    watched = cli("watch", *center, queued, "--out", tmp_path / "out")
    assert watched.returncode == 0
    assert "Sites that took part: east, west." in watched.stdout
    assert processes.job(stuck)["detail"] == "waiting for players: 2 of 9 are connected"
    assert cli("cancel", *center, stuck).stdout == f"Job {stuck} is cancelled.\n"
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert set(processes.models(queued, report["sites"])) == {"east", "west"}

    status = json.loads(cli("status", *center, "--json").stdout)
    assert [(p["name"], p["connected"], p["rows"]) for p in status["players"]] == [
        ("east", True, 1200),
        ("west", True, 400),
    ]
    assert [job["state"] for job in status["jobs"]] == ["cancelled", "done"]
    assert status["jobs"][1]["totals"]["bytes_up"] == report["totals"]["bytes_up"]

    refused = cli("run", *center, "--sites", 2, "--learner", "pooled")
    assert refused.returncode == 2
    assert "east, west" in refused.stderr
    unknown = cli("status", *center, "nonsense")
    assert (unknown.returncode, unknown.stderr) == (2, "copac: the center has no job 'nonsense'\n")

    with grpc.insecure_channel(processes.address, CLIENT_OPTIONS) as channel:
        entries = CenterStub(channel).Subscribe(pb.SubscribeRequest(job=queued, cursor=2))
        assert next(entries).entry.position == 3


def test_health_and_reflection_serve_a_client_with_no_files(processes):
    processes.center()
    with grpc.insecure_channel(processes.address, CLIENT_OPTIONS) as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        assert health.status == health.SERVING
        pool = descriptor_pool.DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
        method = pool.FindServiceByName("copac.v1.Center").methods_by_name["Status"]
        job = processes.submit(1)
        reply = message_factory.GetMessageClass(method.output_type)
        status = reply.FromString(channel.unary_unary("/copac.v1.Center/Status")(b""))
    assert [(each.job, each.state) for each in status.jobs] == [(job, "waiting")]


def test_the_queue_has_a_limit_and_a_repeated_submission_counts_once():
    async def fill():
        async with harness.bench() as running:
            first = running.submit(1)
            for _ in range(limits.QUEUED_JOBS - 1):
                running.submit(1)
            assert running.center.submit(pb.SubmitRequest(job=first, sites=1)) == first
            with pytest.raises(QueueFullError):
                running.submit(1)
            await running.center.cancel(first)
            running.submit(1)

    asyncio.run(fill())


def test_a_cancelled_job_leaves_the_players_fit_for_the_next():
    calm = harness.players()
    harness.run(calm, steps=5)

    async def jobs():
        group = harness.players()
        async with harness.bench(*group) as running:
            first, second = running.submit(3, steps=500), running.submit(3, steps=5)
            await running.reach(first, 30)
            assert (await running.center.cancel(first)).state == "cancelled"
            await running.finish(second)
        return harness.models(group)

    assert asyncio.run(jobs()) == harness.models(calm)


def test_a_job_that_is_paused_on_a_full_disk_can_be_cancelled(monkeypatch):
    def full(*_):
        raise StoreError("database or disk is full")

    async def job():
        async with harness.bench(*harness.players()) as running:
            job = running.submit(3, steps=500)
            await running.reach(job, 30)
            monkeypatch.setattr(running.center.store, "append", full)
            while "disk is full" not in running.center.job_status(job).detail:
                await asyncio.sleep(0.01)
            return await running.center.cancel(job)

    assert asyncio.run(job()).state == "cancelled"


def test_a_restarted_center_still_lists_the_players_that_are_away(tmp_path):
    async def listed(*group):
        with closing(Store(tmp_path)) as store:
            async with harness.bench(*group, store=store) as running:
                while len(running.center.roster.present()) < len(group):
                    await asyncio.sleep(0.01)
                return [(p.name, p.connected, p.rows) for p in running.center.status().players]

    first, second = harness.players(2)
    asyncio.run(listed(first, second))
    assert asyncio.run(listed(first)) == [("site0", True, 300), ("site1", False, 300)]
    with closing(Store(tmp_path)) as store:
        store.prune(before=time.time())
    assert asyncio.run(listed(first)) == [("site0", True, 300)]
