"""The bearer token. Replicas are given its digest, because Ray keeps their arguments."""

import hashlib
import os


def token_digest(token: bytes | None) -> str | None:
    return hashlib.sha256(token).hexdigest() if token else None


def own_digest() -> str | None:
    """The digest of this process's `RANKLINE_TOKEN`."""
    return token_digest(os.fsencode(os.environ.get("RANKLINE_TOKEN", "").strip()))
