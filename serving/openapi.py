"""The OpenAPI page, made from the same routes and types that answer requests."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, TypeAdapter

from .messages import MAX_BODY_BYTES, Health, Problem

_PROBLEMS = {
    "400": "The body is not JSON.",
    "401": "The bearer token is missing or wrong.",
    "403": "The request came from another site's web page.",
    "413": f"The body is over {MAX_BODY_BYTES >> 20} MiB.",
    "422": "A field is wrong; `field` names it.",
    "503": "The server is overloaded, has no model yet, or cannot reach the online store.",
}


@dataclass(frozen=True)
class Route:
    """One POST path under /v1."""

    summary: str
    body: type[BaseModel]
    answer: type
    handle: Callable[[Any], Awaitable[Mapping[str, Any]]]


def openapi(routes: Mapping[str, Route], secured: bool) -> dict[str, Any]:
    kinds = [Problem, Health, *(kind for r in routes.values() for kind in (r.body, r.answer))]
    references, definitions = TypeAdapter.json_schemas(
        [(kind, "validation", TypeAdapter(kind)) for kind in kinds],
        ref_template="#/components/schemas/{model}",
    )

    def described(description: str, kind: type) -> dict[str, Any]:
        schema = references[kind, "validation"]
        return {"description": description, "content": {"application/json": {"schema": schema}}}

    problems = {status: described(about, Problem) for status, about in _PROBLEMS.items()}
    paths: dict[str, Any] = {
        path: {
            "post": {
                "summary": route.summary,
                "operationId": path.rpartition("/")[2],
                "security": [{"token": []}] if secured else [],
                "requestBody": {"required": True, **described("", route.body)},
                "responses": {"200": described("Done.", route.answer), **problems},
            }
        }
        for path, route in routes.items()
    }
    paths["/healthz"] = {
        "get": {
            "summary": "Whether a warm model is loaded",
            "responses": {"200": described("The champion.", Health), "503": problems["503"]},
        }
    }
    text = {"description": "Prometheus text.", "content": {"text/plain": {}}}
    paths["/metrics"] = {"get": {"summary": "Metrics of all replicas", "responses": {"200": text}}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Rankline", "version": "1"},
        "paths": paths,
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }
