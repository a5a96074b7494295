"""Turns whatever a step raised into an error with a message and an exit status."""

import errno
import os

from ..features.errors import RanklineError

_REMEDIES = {
    errno.ENOSPC: "Free some space or move the workspace, then run again; finished work is kept.",
    errno.EDQUOT: "Free some space or move the workspace, then run again; finished work is kept.",
    errno.EACCES: "Give this user access, or choose another path.",
    errno.EROFS: "Choose a path that can be written.",
    errno.ENOTDIR: "Choose a path whose parents are folders.",
    errno.EISDIR: "Name a file, not a folder.",
    errno.EEXIST: "A file is where a folder must go. Move it, or choose another path.",
}
_S3_REMEDY = (
    "Check that the bucket exists and its server is up, and check AWS_ENDPOINT_URL, AWS_REGION, "
    "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Finished work is kept."
)


def explained(error: BaseException) -> RanklineError:
    """Looks through Ray's wrappers for Rankline's own error, or else the innermost cause."""
    chain = [error]
    while (inner := _inner(chain[-1])) is not None and inner not in chain:
        chain.append(inner)
    for link in chain:
        # Ray raises a subclass of the task's error whose text is a traceback; its cause is plain.
        if isinstance(link, RanklineError) and not hasattr(link, "traceback_str"):
            return link
    cause = chain[-1]
    for number, remedy in _REMEDIES.items():
        # Arrow, Delta and SQLite each wrap the system's message in an error of their own.
        if os.strerror(number) in str(cause):
            return RanklineError(f"{str(cause).splitlines()[0]}\n{remedy}")
    # The first is how obstore and Delta name S3, and the second how Arrow does.
    if "S3 error" in str(cause) or "AWS Error" in str(cause):
        return RanklineError(f"{str(cause).splitlines()[0]}\n{_S3_REMEDY}")
    return RanklineError(
        f"{type(cause).__name__}: {cause}\nRun `rankline --verbose ...` for the traceback."
    )


def _inner(error: BaseException) -> BaseException | None:
    candidates = (
        getattr(error, "cause", None),
        *getattr(error, "worker_failures", {}).values(),
        error.__cause__,
    )
    return next((other for other in candidates if isinstance(other, BaseException)), None)
