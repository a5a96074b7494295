"""The online store in one SQLite file, shared by the processes of one machine."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .backend import JOURNAL_PAGE, Entry, Kind, Page, Post, StoreUnavailable, UserBytes

_FORMAT = 1
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS generations (generation INTEGER PRIMARY KEY, description BLOB);
CREATE TABLE IF NOT EXISTS users (
    generation INT, user INT, content BLOB, UNIQUE (generation, user)
);
CREATE TABLE IF NOT EXISTS files (
    generation INT, name TEXT, content BLOB, UNIQUE (generation, name)
);
CREATE TABLE IF NOT EXISTS journal (
    position INTEGER PRIMARY KEY AUTOINCREMENT, kind INT, content BLOB
);
CREATE TABLE IF NOT EXISTS posts (
    user INT, kind INT, position INT, content BLOB, PRIMARY KEY (user, kind, position)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS ids (id INTEGER PRIMARY KEY, posted INT);
CREATE INDEX IF NOT EXISTS ids_by_age ON ids (posted);
CREATE TABLE IF NOT EXISTS names (hash INTEGER PRIMARY KEY, name TEXT);
CREATE TABLE IF NOT EXISTS reports (replica TEXT PRIMARY KEY, content BLOB);
PRAGMA user_version = {_FORMAT};
COMMIT;
"""
# Long deletions go in slices, so that a posted event never waits long for the write lock.
_SLICE = 2000


class EmbeddedBackend:
    def __init__(self, folder: Path) -> None:
        self._path = folder / "online.sqlite"
        self._local = threading.local()
        self._connections: list[sqlite3.Connection] = []

    def read(self, generation: int, users: Sequence[int], after: int) -> Page:
        with self._transaction("BEGIN") as db:
            exists, head = db.execute(
                "SELECT EXISTS (SELECT 1 FROM generations WHERE generation = ?),"
                " coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'journal'), 0)",
                (generation,),
            ).fetchone()
            journal = []
            if head > after:
                rows = db.execute(
                    "SELECT * FROM journal WHERE position > ? ORDER BY position LIMIT ?",
                    (after, JOURNAL_PAGE),
                )
                journal = [Entry(position, Kind(kind), content) for position, kind, content in rows]
            found = [self._user(db, generation, user) for user in users]
        return Page(bool(exists), found, journal, head)

    @staticmethod
    def _user(db: sqlite3.Connection, generation: int, user: int) -> UserBytes:
        published = db.execute(
            "SELECT content FROM users WHERE generation = ? AND user = ?", (generation, user)
        ).fetchone()
        lists: tuple[list[bytes], list[bytes]] = ([], [])
        for kind, content in db.execute(
            "SELECT kind, content FROM posts WHERE user = ? ORDER BY kind, position", (user,)
        ):
            lists[kind].append(content)
        return UserBytes(published[0] if published else b"", *map(b"".join, lists))

    def append(
        self, kind: Kind, posts: Sequence[Post], names: dict[int, str], now: int
    ) -> list[bool]:
        with self._transaction() as db:
            remember = "INSERT OR IGNORE INTO ids VALUES (?, ?)"
            new = [not p.id or db.execute(remember, (p.id, now)).rowcount == 1 for p in posts]
            kept = [
                post for post, is_new in zip(posts, new, strict=True) if is_new and post.content
            ]
            if kept:
                position = db.execute(
                    "INSERT INTO journal (kind, content) VALUES (?, ?)",
                    (kind, b"".join(post.content for post in kept)),
                ).lastrowid
                by_user: dict[int, list[bytes]] = {}
                for post in kept:
                    if post.user:
                        by_user.setdefault(post.user, []).append(post.content)
                db.executemany(
                    "INSERT INTO posts VALUES (?, ?, ?, ?)",
                    [(user, kind, position, b"".join(own)) for user, own in by_user.items()],
                )
                db.executemany("INSERT OR IGNORE INTO names VALUES (?, ?)", names.items())
        return new

    def names(self, hashes: Sequence[int]) -> list[str | None]:
        with self._transaction("BEGIN") as db:
            query = "SELECT (SELECT name FROM names WHERE hash = ?)"
            return [db.execute(query, (value,)).fetchone()[0] for value in hashes]

    def latest(self) -> bytes | None:
        if not self._path.exists():
            return None
        return self._value("SELECT description FROM generations ORDER BY generation DESC LIMIT 1")

    def file(self, generation: int, name: str) -> bytes | None:
        query = "SELECT content FROM files WHERE generation = ? AND name = ?"
        return self._value(query, generation, name)

    def stage_users(self, generation: int, blobs: dict[int, bytes]) -> None:
        with self._transaction() as db:
            rows = [(generation, user, blob) for user, blob in blobs.items()]
            db.executemany("INSERT INTO users VALUES (?, ?, ?)", rows)

    def stage_file(self, generation: int, name: str, content: bytes) -> None:
        with self._transaction() as db:
            db.execute("INSERT INTO files VALUES (?, ?, ?)", (generation, name, content))

    def stage_names(self, names: dict[int, str]) -> None:
        with self._transaction() as db:
            db.executemany("INSERT OR IGNORE INTO names VALUES (?, ?)", names.items())

    def commit(self, generation: int, description: bytes) -> None:
        with self._transaction() as db:
            db.execute("INSERT INTO generations VALUES (?, ?)", (generation, description))

    def keep_only(self, generation: int) -> None:
        with self._guarded():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            sqlite3.connect(self._path).close()
        # The descriptions go first: a reader then knows that the rest may be missing.
        for table in ("generations", "files", "users"):
            self._delete(table, "generation < ?1 OR generation > ?1", generation)

    def shorten(self, kind: Kind, changes: dict[int, tuple[int, bytes]]) -> None:
        with self._transaction() as db:
            for user, (length, start) in changes.items():
                rows = sorted(
                    db.execute(
                        "DELETE FROM posts WHERE user = ? AND kind = ? RETURNING position, content",
                        (user, kind),
                    )
                )
                if content := start + b"".join(row[1] for row in rows)[length:]:
                    row = (user, kind, rows[-1][0], content)
                    db.execute("INSERT INTO posts VALUES (?, ?, ?, ?)", row)

    def rewrite(self, entries: Sequence[Entry]) -> None:
        with self._transaction() as db:
            db.executemany("DELETE FROM journal WHERE position = ?", [e[:1] for e in entries])
            db.executemany(
                "INSERT INTO journal VALUES (?, ?, ?)", [e for e in entries if e.content]
            )

    def forget_ids(self, before: int) -> None:
        self._delete("ids", "posted < ?1", before)

    def report(self, replica: str, content: bytes | None) -> None:
        with self._transaction() as db:
            db.execute("DELETE FROM reports WHERE replica = ?", (replica,))
            if content is not None:
                db.execute("INSERT INTO reports VALUES (?, ?)", (replica, content))

    def reports(self) -> dict[str, bytes]:
        with self._transaction("BEGIN") as db:
            return dict(db.execute("SELECT * FROM reports"))

    def close(self) -> None:
        self._local = threading.local()
        while self._connections:
            self._connections.pop().close()

    def _delete(self, table: str, condition: str, value: int) -> None:
        rows = f"SELECT rowid FROM {table} WHERE {condition} LIMIT {_SLICE}"
        deleted = _SLICE
        while deleted == _SLICE:
            with self._transaction() as db:
                query = f"DELETE FROM {table} WHERE rowid IN ({rows})"
                deleted = db.execute(query, (value,)).rowcount

    def _value(self, query: str, *arguments: object) -> bytes | None:
        with self._guarded():
            rows = self._connection().execute(query, arguments).fetchall()
        return rows[0][0] if rows else None

    @contextmanager
    def _transaction(self, begin: str = "BEGIN IMMEDIATE") -> Iterator[sqlite3.Connection]:
        with self._guarded(), self._connection() as db:
            db.execute(begin)
            yield db

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreUnavailable(
                f"The online store at {self._path} failed: {error}. "
                "Check that it exists, and that its disk has room and can be written to."
            ) from error

    def _connection(self) -> sqlite3.Connection:
        # An open file outlives its name, and events must not go on into one that was removed.
        inode = self._path.stat().st_ino
        if getattr(self._local, "inode", None) != inode:
            self._local.db, self._local.inode = self._connect(), inode
        db: sqlite3.Connection = self._local.db
        return db

    def _connect(self) -> sqlite3.Connection:
        db = sqlite3.connect(self._path, timeout=10, isolation_level=None, check_same_thread=False)
        self._connections.append(db)
        (found,) = db.execute("PRAGMA user_version").fetchone()
        if found == 0:
            db.executescript(_SCHEMA)
        elif found != _FORMAT:
            raise StoreUnavailable(
                f"The online store at {self._path} has format {found}, and this release reads "
                f"format {_FORMAT}. Remove its folder, then publish again with `rankline run`."
            )
        # FULL flushes each commit to the disk, so an acknowledged event outlives a power cut.
        db.executescript("PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864")
        return db
