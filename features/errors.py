"""Errors meant for users: the command line prints the message alone and exits with its status.

A message names the place, the value and the way out.
"""


class RanklineError(Exception):
    """The run failed."""

    exit_status = 1


class UsageError(RanklineError):
    """A mistake in the call or the project file."""

    exit_status = 2


class Refused(RanklineError):
    """A data check or the gate said no."""

    exit_status = 3


class TooEarly(RanklineError):
    """The logs so far are too few to train on. A backfill passes over such a day."""
