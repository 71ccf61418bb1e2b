"""Authorizes calls by their mutual TLS certificate, when they start and while they last."""

import asyncio
import inspect
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc

from copac.center.server.interceptor import PLAY
from copac.common import pb
from copac.common.errors import InputError
from copac.common.net.credentials import Credentials
from copac.common.net.kit import Identity
from copac.common.net.tasks import until_first

log = logging.getLogger(__name__)

STATUS = "/copac.v1.Center/Status"
STANDARD = ("/grpc.health.", "/grpc.reflection.")  # services that every caller may use
RECHECK_SECONDS = 0.5  # how often the certificates of open calls are checked again


class DeniedError(Exception):
    """A refused call. Not a `CopacError`, so it passes through the service with its status code."""

    def __init__(self, reason: str, code: grpc.StatusCode = grpc.StatusCode.PERMISSION_DENIED):
        super().__init__(reason)
        self.code = code


class Access(grpc.aio.ServerInterceptor):
    """Refuses a call that its caller may not make, and ends one whose certificate lapses."""

    def __init__(self, credentials: Credentials) -> None:
        kit = credentials.kit
        if kit.identity.role != "center":
            raise InputError(f"{kit.folder} is the kit of {kit.identity.name!r}, not the center's")
        self._credentials = credentials
        self._revoked = kit.revoked()
        self._unreadable = False
        self._calls: dict[asyncio.Future[None], Identity] = {}  # by the future that aborts each
        self._monitor: asyncio.Task[None] | None = None

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        handler = await continuation(handler_call_details)
        if handler is None:
            return None
        method = handler_call_details.method
        requests = "stream" if handler.request_streaming else "unary"
        responses = "stream" if handler.response_streaming else "unary"
        kind = f"{requests}_{responses}"  # as gRPC names a handler's attribute and its factory

        async def guarded(request: Any, context: Any) -> Any:
            return await self._guard(method, getattr(handler, kind), request, context)

        make_handler = getattr(grpc, f"{kind}_rpc_method_handler")
        return make_handler(guarded, handler.request_deserializer, handler.response_serializer)

    async def _guard(
        self,
        method: str,
        behaviour: Callable[..., Any],
        request: Any,
        context: "grpc.aio.ServicerContext[Any, Any]",
    ) -> Any:
        """Runs one call for as long as its caller's certificate is good."""
        (pem,) = context.auth_context()["x509_pem_cert"]
        caller = Identity.of(pem)
        expiries = self._credentials.expiries.times
        expires = caller.expires.timestamp()
        aborted: asyncio.Future[None] = asyncio.Future()
        self._calls[aborted] = caller
        if self._monitor is None or self._monitor.done():
            self._monitor = asyncio.create_task(self._abort_invalid_calls())
        try:
            self._reload_revocations()
            if denial := self._certificate_error(caller):
                raise denial
            expiries[caller.name] = expires
            call = _checked_call(caller, method, behaviour, request, context)
            return await until_first(aborted, call)
        except DeniedError as denial:
            if caller.serial in self._revoked and expiries.get(caller.name) == expires:
                del expiries[caller.name]  # nobody will renew it
            extra = {"caller": caller.name, "peer": context.peer(), "method": method}
            log.warning("call refused", extra=extra | {"reason": str(denial)})
            await context.abort(denial.code, str(denial))
        finally:
            del self._calls[aborted]

    async def _abort_invalid_calls(self) -> None:
        while self._calls:
            await asyncio.sleep(RECHECK_SECONDS)
            self._reload_revocations()
            for aborted, caller in self._calls.items():
                denial = self._certificate_error(caller)
                if denial and not aborted.done():
                    aborted.set_exception(denial)

    def _reload_revocations(self) -> None:
        # The set only grows: a list that is old, damaged or half copied lets nobody back in.
        try:
            self._revoked |= self._credentials.kit.revoked()
            self._unreadable = False
        except InputError as error:
            if not self._unreadable:
                log.error("revocations unreadable", extra={"reason": str(error)})
            self._unreadable = True

    def _certificate_error(self, caller: Identity) -> DeniedError | None:
        reason: str | None
        if caller.serial in self._revoked:
            reason = f"the certificate of {caller.name!r} has been revoked"
        else:
            reason = self._credentials.kit.issuer.untimely() or caller.untimely()
        return DeniedError(reason, grpc.StatusCode.UNAUTHENTICATED) if reason else None


async def _checked_call(
    caller: Identity, method: str, behaviour: Callable[..., Any], request: Any, context: Any
) -> Any:
    """Runs the call if the caller's role allows it. Any method not named here is operator-only."""
    if method == PLAY:
        if caller.role != "site":
            raise DeniedError(f"a player needs a site's kit, not the {caller.role}'s")
        request = _check_site_name(caller, request)
    elif method == STATUS and caller.role == "site" and not request.job:
        status = await behaviour(request, context)
        own = [player for player in status.players if player.name == caller.name]
        return pb.StatusResponse(players=own)
    elif caller.role != "operator" and not method.startswith(STANDARD):
        raise DeniedError(
            f"only the operator may submit, follow or cancel a job, and {caller.name!r} is a site"
        )
    result = behaviour(request, context)
    if not inspect.isasyncgen(result):
        return await result
    async for response in result:
        await context.write(response)
    return None


async def _check_site_name(
    caller: Identity, frames: AsyncIterator[pb.Frame]
) -> AsyncIterator[pb.Frame]:
    """Passes a player's frames on, if its hello gives the name in its certificate."""
    first = await anext(frames, None)
    if first is None:
        return
    if first.hello.name != caller.name:
        claimed = first.hello.name[:100]
        raise DeniedError(f"the certificate names the site {caller.name!r}, not {claimed!r}")
    yield first
    async for frame in frames:
        yield frame
