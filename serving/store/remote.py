"""The online store in Redis or Valkey, shared by every node of a cluster."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from ...features.errors import UsageError
from .backend import JOURNAL_PAGE, Entry, Kind, Page, Post, StoreUnavailable, UserBytes

_TIMEOUT_SECONDS = 2

# Scripts run alone on the server, which makes each of them one transaction. KEYS[1] is the prefix
# of every key. A journal member is its position in 16 digits, its kind in one, then its content.
_READ = """
local prefix, generation = KEYS[1], ARGV[1]
local answer = {
    redis.call('HEXISTS', prefix .. 'generations', generation),
    redis.call('GET', prefix .. 'head') or '0',
    redis.call('ZRANGEBYSCORE', prefix .. 'journal', '(' .. ARGV[2], '+inf', 'LIMIT', 0, ARGV[3]),
}
for i = 4, #ARGV do
    answer[i] = {
        redis.call('HGET', prefix .. 'users:' .. generation, ARGV[i]) or '',
        redis.call('GET', prefix .. 'posts:0:' .. ARGV[i]) or '',
        redis.call('GET', prefix .. 'posts:1:' .. ARGV[i]) or '',
    }
end
return answer
"""
# The first line makes a full server refuse the whole script rather than stop halfway.
_APPEND = """#!lua
local prefix, kind, last = KEYS[1], ARGV[1], 3 + 3 * tonumber(ARGV[3])
local new, kept = {}, {}
for i = 4, last, 3 do
    local id, user, content = ARGV[i], ARGV[i + 1], ARGV[i + 2]
    new[#new + 1] = id == '0' and 1 or redis.call('ZADD', prefix .. 'ids', 'NX', ARGV[2], id)
    if new[#new] == 1 and content ~= '' then
        kept[#kept + 1] = content
        if user ~= '0' then
            redis.call('APPEND', prefix .. 'posts:' .. kind .. ':' .. user, content)
        end
    end
end
if #kept > 0 then
    local position = string.format('%016d', redis.call('INCR', prefix .. 'head'))
    redis.call('ZADD', prefix .. 'journal', position, position .. kind .. table.concat(kept))
    for i = last + 1, #ARGV, 2 do redis.call('HSETNX', prefix .. 'names', ARGV[i], ARGV[i + 1]) end
end
return new
"""
_SHORTEN = """
for i = 2, #ARGV, 3 do
    local key = KEYS[1] .. 'posts:' .. ARGV[1] .. ':' .. ARGV[i]
    local content = ARGV[i + 2] .. redis.call('GETRANGE', key, ARGV[i + 1], -1)
    if content == '' then redis.call('DEL', key) else redis.call('SET', key, content) end
end
"""


class RedisBackend:
    def __init__(self, url: str, namespace: str) -> None:
        # A write that timed out may have happened, so trying again is left to the caller.
        self._client: Any = redis.Redis.from_url(
            url,
            socket_timeout=_TIMEOUT_SECONDS,
            socket_connect_timeout=_TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 0),
        )
        self._place = urlsplit(url).netloc.rpartition("@")[2]
        self._prefix = f"rankline:{{{namespace}}}:"
        self._read, self._append, self._shorten = map(
            self._client.register_script, (_READ, _APPEND, _SHORTEN)
        )

    def read(self, generation: int, users: Sequence[int], after: int) -> Page:
        with self._guarded():
            arguments = [generation, after, JOURNAL_PAGE, *users]
            exists, head, members, *found = self._read([self._prefix], arguments)
        journal = [Entry(int(m[:16]), Kind(int(m[16:17])), m[17:]) for m in members]
        return Page(bool(exists), [UserBytes(*parts) for parts in found], journal, int(head))

    def append(
        self, kind: Kind, posts: Sequence[Post], names: dict[int, str], now: int
    ) -> list[bool]:
        values = [value for row in (*posts, *names.items()) for value in row]
        with self._guarded():
            new = self._append([self._prefix], [kind.value, now, len(posts), *values])
        return [bool(flag) for flag in new]

    def names(self, hashes: Sequence[int]) -> list[str | None]:
        with self._guarded():
            found = self._client.hmget(self._prefix + "names", hashes) if hashes else []
        return [name and name.decode() for name in found]

    def latest(self) -> bytes | None:
        with self._guarded():
            described: dict[bytes, bytes] = self._client.hgetall(self._prefix + "generations")
        return described[max(described, key=int)] if described else None

    def file(self, generation: int, name: str) -> bytes | None:
        with self._guarded():
            content: bytes | None = self._client.hget(f"{self._prefix}files:{generation}", name)
        return content

    def stage_users(self, generation: int, blobs: dict[int, bytes]) -> None:
        self._stage(generation, "users", blobs)

    def stage_file(self, generation: int, name: str, content: bytes) -> None:
        self._stage(generation, "files", {name: content})

    def stage_names(self, names: dict[int, str]) -> None:
        with self._guarded():
            self._client.hset(self._prefix + "names", mapping=names)

    def commit(self, generation: int, description: bytes) -> None:
        with self._guarded():
            memory = self._client.info("memory")
            if memory.get("maxmemory") and memory["maxmemory_policy"].startswith("allkeys"):
                raise UsageError(
                    f"Redis at {self._place} has maxmemory-policy {memory['maxmemory_policy']}, "
                    "so it would drop users' histories without a word. Set it to noeviction."
                )
        self._stage(generation, "", {generation: description})

    def keep_only(self, generation: int) -> None:
        with self._guarded():
            for other in {*map(int, self._client.smembers(self._prefix + "staged"))} - {generation}:
                with self._client.pipeline() as together:
                    together.hdel(self._prefix + "generations", other)
                    together.unlink(f"{self._prefix}users:{other}", f"{self._prefix}files:{other}")
                    together.srem(self._prefix + "staged", other).execute()

    def shorten(self, kind: Kind, changes: dict[int, tuple[int, bytes]]) -> None:
        values = [value for user, change in changes.items() for value in (user, *change)]
        with self._guarded():
            self._shorten([self._prefix], [kind.value, *values])

    def rewrite(self, entries: Sequence[Entry]) -> None:
        with self._guarded(), self._client.pipeline() as together:
            for position, kind, content in entries:
                together.zremrangebyscore(self._prefix + "journal", position, position)
                if content:
                    member = b"%016d%d%b" % (position, kind, content)
                    together.zadd(self._prefix + "journal", {member: position})
            together.execute()

    def forget_ids(self, before: int) -> None:
        key = self._prefix + "ids"
        # In slices, because the server answers nobody while it deletes.
        with self._guarded():
            while old := self._client.zrangebyscore(key, "-inf", f"({before}", 0, 5000):
                self._client.zrem(key, *old)

    def report(self, replica: str, content: bytes | None) -> None:
        with self._guarded():
            if content is None:
                self._client.hdel(self._prefix + "reports", replica)
            else:
                self._client.hset(self._prefix + "reports", replica, content)

    def reports(self) -> dict[str, bytes]:
        with self._guarded():
            found = self._client.hgetall(self._prefix + "reports")
        return {replica.decode(): content for replica, content in found.items()}

    def close(self) -> None:
        self._client.close()

    def _stage(self, generation: int, part: str, values: dict[Any, bytes]) -> None:
        key = self._prefix + (f"{part}:{generation}" if part else "generations")
        with self._guarded(), self._client.pipeline() as together:
            together.sadd(self._prefix + "staged", generation).hset(key, mapping=values).execute()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except redis.RedisError as error:
            raise StoreUnavailable(
                f"The online store, Redis at {self._place}, failed: {str(error).rstrip('.')}. "
                "Check that it is running (version 7 or later) and that serve.store names it."
            ) from error
