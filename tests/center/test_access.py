"""Mutual TLS and the roles, against a real center."""

import asyncio
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from functools import partial

import grpc
import pytest
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from copac.center.runtime.center import Center
from copac.center.runtime.store import Store
from copac.center.server.listener import listening
from copac.common import limits, pb
from copac.common.errors import InputError
from copac.common.net.channels import dial
from copac.common.net.credentials import Credentials
from copac.common.net.kit import Kit
from copac.common.net.tasks import until_first
from copac.common.settings.site import SiteOptions
from copac.common.settings.train import TrainSettings
from copac.common.wire.center_pb2_grpc import CenterStub
from copac.deploy.certs import Authority
from copac.deploy.client import Operator
from copac.local.cluster import Participant, run_job
from copac.player.runtime.connection import stay_connected
from copac.player.runtime.player import Player
from copac.player.runtime.state import State
from copac.player.tables.table import load
from copac.player.tables.table_source import TableSource
from tests.harness import LOCAL

OPTIONS = SiteOptions(label="disease")
Code = grpc.StatusCode


@pytest.fixture
def authority(tmp_path):
    authority = Authority.create(tmp_path / "certs", ["localhost", "127.0.0.1"])
    for name in ("east", "west"):
        authority.issue(name)
    return authority


@pytest.fixture
def stranger(tmp_path):
    return Authority.create(tmp_path / "stranger", ["127.0.0.1"])


def against(certs, scenario):
    """Runs `scenario(address)` beside a center."""

    async def run():
        with closing(Store()) as store:
            credentials = certs and Credentials(certs)
            center = Center(store, expiries=certs and credentials.expiries)
            async with (
                listening(center, "127.0.0.1:0", credentials) as port,
                asyncio.timeout(60),
            ):
                await until_first(scenario(f"127.0.0.1:{port}"), center.work())

    asyncio.run(run())


@asynccontextmanager
async def joined(address, kit, name):
    async with dial(address, kit) as channel:
        call = CenterStub(channel).Play()
        await call.write(pb.Frame(hello=pb.Hello(protocol=limits.PROTOCOL, name=name)))
        assert (await call.read()).HasField("welcome")
        yield call


async def refusal(call):
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        await call
    return caught.value.code(), caught.value.details()


@pytest.mark.slow
def test_each_intruder_is_refused_with_a_reason_while_a_job_runs(
    authority, stranger, processes, clinics, cli
):
    processes.authority = authority
    processes.center()
    authority.issue("old", days=-0.5)
    authority.issue("gone")
    authority.revoke("gone")
    sites = {n: TableSource(n, load(clinics[n], OPTIONS), OPTIONS) for n in ("east", "west")}
    midway, refused = threading.Event(), threading.Event()

    def hold(job, position, exchanges):
        if position > 10:
            midway.set()
            refused.wait()

    def intrude():
        center = ("--center", processes.address)
        state = processes.folder / "intruder"
        play = (
            "player",
            *center,
            "--data",
            clinics["west"],
            "--label",
            "disease",
            "--state",
            state,
        )
        site = ("--certs", authority.kit("east"))
        attempts = {
            "asks for a certificate": (*play, "--name", "west"),
            "another authority": (*play, "--certs", stranger.issue("west")),
            "'old' expired": (*play, "--certs", authority.kit("old")),
            "'gone' has been revoked": (*play, "--certs", authority.kit("gone")),
            "names the site 'east', not 'west'": (*play, *site, "--name", "west"),
            "only the operator may submit": ("run", *center, *site, "--sites", 2),
            "follow or cancel": ("cancel", *center, *site, job),
        }
        assert midway.wait(60)
        for reason, command in attempts.items():
            done = cli(*command, timeout=60)
            assert done.returncode == 2 and reason in done.stderr, done.stderr
        assert [status["state"] for status in processes.status()["jobs"]] == ["running"]
        refused.set()
        return processes.finish(job)

    async def scenario():
        streams = [
            stay_connected(p, partial(dial, processes.address, authority.kit(p.name)), worker=pool)
            for p in players
        ]
        try:
            return await until_first(asyncio.to_thread(intrude), *streams)
        finally:
            refused.set()

    players = [
        Player(name, source, OPTIONS, State(), hold, LOCAL) for name, source in sites.items()
    ]
    job = processes.submit(2, model="trees", steps=10)
    with ThreadPoolExecutor(1) as pool:
        report = asyncio.run(scenario())
    participants = {name: Participant(source, OPTIONS) for name, source in sites.items()}
    undisturbed = run_job(participants, TrainSettings(model="trees", steps=10))
    assert {p.name: p.state.latest_model for p in players} == undisturbed.model_files
    assert report["totals"]["bytes_repeated"] == 0
    # A player whose refusal crosses its greeting dials once more.
    logged = [line for line in processes.log("center").splitlines() if '"call refused"' in line]
    assert len({line.partition('"method"')[2] for line in logged}) == 4


def test_the_center_does_not_rely_on_the_clients_own_checks(authority, stranger):
    def pair(kit):
        return (kit / "key.pem").read_bytes(), (kit / "cert.pem").read_bytes()

    async def scenario(address):
        async def status(*identity):
            trusted = (authority.kit("east") / "ca.pem").read_bytes()
            credentials = grpc.ssl_channel_credentials(trusted, *identity)
            async with grpc.aio.secure_channel(address, credentials) as channel:
                return await CenterStub(channel).Status(pb.StatusRequest())

        await status(*pair(authority.kit("operator")))
        kits = stranger.kit("operator"), authority.issue("old", days=-0.5), authority.kit("center")
        for identity in ((), *map(pair, kits)):
            assert (await refusal(status(*identity)))[0] == Code.UNAVAILABLE

    against(authority.kit("center"), scenario)


def test_a_site_sees_itself_and_nothing_else(authority):
    async def scenario(address):
        operator = Operator(address, authority.kit("operator"))
        job = await operator.submit(TrainSettings(), 3)
        async with (
            joined(address, authority.kit("east"), "east"),
            joined(address, authority.kit("west"), "west"),
            dial(address, authority.kit("east")) as channel,
        ):
            assert len((await operator.status()).players) == 2
            center = CenterStub(channel)
            own = await center.Status(pb.StatusRequest())
            assert ([player.name for player in own.players], own.jobs) == (["east"], [])
            for call in (
                center.Status(pb.StatusRequest(job=job)),
                center.Watch(pb.WatchRequest(job=job)).read(),
                center.Subscribe(pb.SubscribeRequest(job=job)).read(),
            ):
                assert (await refusal(call))[0] == Code.PERMISSION_DENIED
        with pytest.raises(grpc.aio.AioRpcError, match="needs a site's kit"):
            async with joined(address, authority.kit("operator"), "operator"):
                pass
        with pytest.raises(InputError, match="no job"):
            await operator.status("0" * 12)

    against(authority.kit("center"), scenario)


def test_health_and_reflection_answer_any_valid_kit(authority):
    async def scenario(address):
        async with dial(address, authority.kit("east")) as channel:
            stub, request = health_pb2_grpc.HealthStub(channel), health_pb2.HealthCheckRequest()
            for answer in (await stub.Check(request), await stub.Watch(request).read()):
                assert answer.status == answer.SERVING
            ask = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo
            listed = await ask([reflection_pb2.ServerReflectionRequest(list_services="")]).read()
            assert "copac.v1.Center" in [s.name for s in listed.list_services_response.service]

    against(authority.kit("center"), scenario)


@pytest.mark.slow
def test_open_streams_end_when_a_certificate_is_revoked_or_runs_out(authority):
    async def scenario(address):
        job = await Operator(address, authority.kit("operator")).submit(TrainSettings(), 9)
        async with (
            joined(address, authority.kit("east"), "east") as east,
            joined(address, authority.kit("west"), "west"),
            joined(address, authority.issue("brief", days=5 / 86400), "brief") as brief,
            dial(address, authority.kit("operator")) as channel,
        ):
            watch = CenterStub(channel).Subscribe(pb.SubscribeRequest(job=job))
            assert "expired" in (await refusal(brief.read()))[1]
            for name, call in (("east", east), ("operator", watch)):
                authority.revoke(name)
                reason = f"the certificate of '{name}' has been revoked"
                assert await refusal(call.read()) == (Code.UNAUTHENTICATED, reason)
            status = await Operator(address, authority.issue("operator")).status()
            assert [player.name for player in status.players if player.connected] == ["west"]
            holders = [certificate.holder for certificate in status.certificates]
            assert holders == ["authority", "brief", "center", "operator", "west"]
            async with joined(address, authority.issue("east"), "east"):
                pass

    against(authority.kit("center"), scenario)


def test_an_old_or_damaged_revocation_list_lets_nobody_back(authority, stranger):
    listing = authority.kit("center") / "revoked.pem"
    contents = listing.read_bytes(), b"", (stranger.kit("center") / "revoked.pem").read_bytes()

    async def scenario(address):
        authority.revoke("east")
        for content in (listing.read_bytes(), *contents):
            listing.write_bytes(content)
            with pytest.raises(InputError, match="revoked"):
                await Operator(address, authority.kit("east")).status()
            await Operator(address, authority.kit("west")).status()

    against(authority.kit("center"), scenario)
    with pytest.raises(InputError, match="another authority"):
        against(authority.kit("center"), scenario)


def test_the_center_is_reached_by_each_name_in_its_certificate_and_no_other(authority):
    async def reached(address):
        for target in (address, address.replace("127.0.0.1", "localhost")):
            await Operator(target, authority.kit("operator")).status()

    async def distrusted(address):
        with pytest.raises(InputError, match="does not hold that address"):
            await reached(address)

    against(authority.kit("center"), reached)
    against(authority.issue("center", ["localhost"], renew=True), distrusted)


def test_a_site_cannot_pose_as_the_center(authority):
    kit = Kit.load(authority.issue("localhost"))  # TLS libraries take this for a host's name

    async def scenario():
        server = grpc.aio.server()
        health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
        credentials = grpc.ssl_server_credentials([(kit.key, kit.certificate)])
        port = server.add_secure_port("127.0.0.1:0", credentials)
        await server.start()
        with pytest.raises(InputError, match="is not a center's"):
            await Operator(f"localhost:{port}", authority.kit("operator")).status()
        await server.stop(None)

    asyncio.run(scenario())
    shutil.copy(authority.kit("center") / "revoked.pem", kit.folder)
    with pytest.raises(InputError, match="not the center's"):
        against(kit.folder, None)


def test_a_kit_is_not_used_in_plaintext(authority):
    async def scenario(address):
        with pytest.raises(InputError, match="does not speak TLS"):
            await Operator(address, authority.kit("operator")).status()

    against(None, scenario)


def test_plaintext_is_refused_off_loopback_before_any_socket_opens(monkeypatch):
    for opener in ("server", "insecure_channel"):
        monkeypatch.delattr(grpc.aio, opener)

    async def listen(address):
        with closing(Store()) as store:
            async with listening(Center(store), address):
                pass

    for address in ("0.0.0.0:7070", "[::]:7070", "center.invalid:7070"):
        for attempt in (listen(address), Operator(address).status()):
            with pytest.raises(InputError, match=r"not on loopback.*--certs"):
                asyncio.run(attempt)
