"""The HTTP interface as a plain ASGI app: a framework's routing would cost as much as a score."""

import asyncio
import hmac
import logging
import time
from collections.abc import Mapping
from typing import Any

import orjson
from fastapi.openapi.docs import get_swagger_ui_html
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import ValidationError
from starlette.types import Receive, Scope, Send

from ..features.errors import RanklineError
from . import messages
from .batcher import Overloaded
from .dispatcher import NotReady
from .endpoint import Endpoint
from .messages import MAX_BODY_BYTES, BadRequest
from .openapi import Route, openapi
from .store.backend import StoreUnavailable
from .tokens import token_digest

log = logging.getLogger("rankline.serving")

_JSON = "application/json"
_PAGES = ("/healthz", "/metrics", "/docs", "/openapi.json")
_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 503: [(b"retry-after", b"1")]}


class _Refusal(Exception):
    def __init__(self, status: int, detail: str) -> None:
        self.status, self.detail = status, detail


class App:
    """Given the `token_digest` of a token, every path under /v1 needs that token."""

    def __init__(self, endpoint: Endpoint, digest: str | None = None) -> None:
        self._endpoint, self._digest = endpoint, digest
        rank = messages.RankRequest if endpoint.settings.has_users else messages.UserlessRankRequest
        accepted = messages.Accepted
        self._routes = {
            "/v1/rank": Route("Rank items, best first", rank, messages.Ranking, endpoint.rank),
            "/v1/events": Route("Record actions", messages.Events, accepted, endpoint.add_events),
            "/v1/items": Route("Update items", messages.ItemUpdates, accepted, endpoint.update),
            "/v1/users": Route("Update users", messages.UserUpdates, accepted, endpoint.update),
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            for stage in ("startup", "shutdown"):
                await receive()
                await send({"type": f"lifespan.{stage}.complete"})
        if scope["type"] != "http":
            return
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        method = "POST" if path in self._routes else "GET"
        if path not in self._routes and path not in _PAGES:
            await _send(send, 404, {"detail": "There is no such path. /docs lists them."})
        elif scope["method"] != method:
            await _send(send, 405, {"detail": f"Use {method}."}, [(b"allow", method.encode())])
        elif method == "POST":
            await self._post(path, dict(scope["headers"]), receive, send)
        else:
            await self._get(path, send)

    async def _post(
        self, path: str, headers: Mapping[bytes, bytes], receive: Receive, send: Send
    ) -> None:
        started, route = time.perf_counter(), self._routes[path]
        try:
            self._authorise(headers)
            request = route.body.model_validate_json(await _body(headers, receive))
            status, answer = 200, await route.handle(request)
        except Exception as error:
            status, answer = _explained(error)
        await _send(send, status, answer)
        self._endpoint.count(path, status, answer.get("version"), time.perf_counter() - started)

    async def _get(self, path: str, send: Send) -> None:
        if path == "/healthz":
            try:
                await _send(send, 200, self._endpoint.health())
            except NotReady as error:
                await _send(send, *_explained(error))
        elif path == "/metrics":
            text = await asyncio.to_thread(self._endpoint.metrics_text)
            await _send(send, 200, text, kind=CONTENT_TYPE_LATEST)
        elif path == "/docs":
            page = get_swagger_ui_html(openapi_url="openapi.json", title="Rankline")
            await _send(send, 200, bytes(page.body), kind="text/html; charset=utf-8")
        else:
            await _send(send, 200, openapi(self._routes, secured=self._digest is not None))

    def _authorise(self, headers: Mapping[bytes, bytes]) -> None:
        if self._digest is not None:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            matches = hmac.compare_digest(token_digest(token.strip()) or "", self._digest)
            if scheme.lower() != b"bearer" or not matches:
                raise _Refusal(401, "Send RANKLINE_TOKEN as `Authorization: Bearer <token>`.")
        # Any page open in a browser on this machine can post to a loopback port.
        elif b"origin" in headers and headers[b"origin"].partition(b"//")[2] != headers.get(
            b"host"
        ):
            raise _Refusal(403, "Requests from another site's pages need RANKLINE_TOKEN.")


async def _body(headers: Mapping[bytes, bytes], receive: Receive) -> bytes:
    parts, size, declared = [], 0, int(headers.get(b"content-length", 0))
    while max(size, declared) <= MAX_BODY_BYTES:
        message = await receive()
        parts.append(message.get("body", b""))
        size += len(parts[-1])
        if size <= MAX_BODY_BYTES and not message.get("more_body"):
            return b"".join(parts)
    raise _Refusal(413, f"body: it is over {MAX_BODY_BYTES >> 20} MiB. Split the request.")


def _explained(error: Exception) -> tuple[int, Mapping[str, Any]]:
    if isinstance(error, ValidationError):
        error = BadRequest.of(error)
    if isinstance(error, BadRequest):
        status = 400 if error.message.startswith("Invalid JSON") else 422
        return status, {"detail": str(error), "field": error.field}
    if isinstance(error, _Refusal):
        return error.status, {"detail": error.detail}
    if isinstance(error, Overloaded | NotReady | StoreUnavailable):
        return 503, {"detail": str(error)}
    log.error("A request failed.", exc_info=error)
    known = isinstance(error, RanklineError)
    return 500, {"detail": str(error) if known else "The server failed; its log says how."}


async def _send(
    send: Send,
    status: int,
    content: bytes | Mapping[str, Any],
    extra: list[tuple[bytes, bytes]] | None = None,
    kind: str = _JSON,
) -> None:
    body = content if isinstance(content, bytes) else orjson.dumps(content)
    headers = [(b"content-type", kind.encode()), (b"content-length", b"%d" % len(body))]
    headers += extra or _HEADERS.get(status, [])
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
