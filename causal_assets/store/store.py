"""Reading and writing a workspace. No connection is held for longer than a read or a write takes."""

import json
import logging
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from filelock import FileLock, Timeout

from causal_assets.errors import CausalError
from causal_assets.ids import content_id
from causal_assets.store import inbox
from causal_assets.store.connection import Connection, HeldError, connect
from causal_assets.store.inbox import Change
from causal_assets.store.stamp import is_current
from causal_assets.store.workspace import Workspace

log = logging.getLogger(__name__)

_PATIENCE = 3.0  # seconds to wait for a query to end, before working around whoever has the database open
_COPY = "import shutil, sys; shutil.copy(*sys.argv[1:])"


class Store:
    """Opening a store creates or upgrades its database.

    While another program holds the database, shards wait in the inbox and reads go to a private copy that has them.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._turn = FileLock(workspace.lock_file("database"))  # among the processes of causal itself
        self._open: Connection | None = None
        self._held = False
        self._copy: Path | None = None
        self._copied_at = 0
        self._in_copy: set[Path] = set()
        with self._explained(), self._turn:
            self._scratch = self._own_scratch()
            self._prepare()

    def read(self, sql: str, parameters: Sequence[object] = (), **given: pa.Table) -> pa.Table:
        """The result of a query, in which each of `given` is a table."""
        with self.reading() as connection:
            for name, table in given.items():
                connection.register(name, table)
            return connection.execute(sql, parameters).to_arrow_table()

    def rows(self, sql: str, parameters: Sequence[object] = (), **given: pa.Table) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = self.read(sql, parameters, **given).to_pylist()
        return rows

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One connection for several reads. Nothing can be written until it ends."""
        if self._open:
            yield self._open
            return
        with self._explained(), self._turn:
            connection = self._reader()
        try:
            self._open = connection
            yield connection
        finally:
            self._open = None
            connection.close()

    def write(self, *changes: Change) -> None:
        """All of the changes or none. They are safe on disk when this returns."""
        assert not self._open, "a write inside reading() would wait for itself"
        with self._explained(), self.staging() as folder:
            shard = inbox.deposit(self.workspace.inbox, folder, changes)
            with self._turn:
                self._ingest()
        if shard.with_name(f"damaged-{shard.name}").exists():
            raise CausalError(f"What was written to {shard.parent} did not read back. Check the disk, and run again.")

    def deposit(self, *changes: Change) -> None:
        """As safe on disk as `write`, and quicker: the database gets them with the next read or write."""
        with self._explained(), self.staging() as folder:
            inbox.deposit(self.workspace.inbox, folder, changes)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """No other process of causal begins a read or a write through its store until this ends."""
        with self._turn:
            yield

    def remember(self, questions: Sequence[object], answer: Callable[[int], Any]) -> list[Any]:
        """The stored answer to each JSON-like question; `answer` gets the index of one that has none yet."""
        ids = [content_id(question) for question in questions]
        asked = pa.table({"memo_id": pa.array(ids, pa.string())})
        known = {
            r["memo_id"]: r["answer"] for r in self.rows("from memos semi join asked using (memo_id)", asked=asked)
        }
        if new := {memo_id: json.dumps(answer(i)) for i, memo_id in enumerate(ids) if memo_id not in known}:
            self.write(Change("memos", [{"memo_id": key, "answer": text} for key, text in new.items()]))
        return [json.loads(known.get(memo_id) or new[memo_id]) for memo_id in ids]

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """An empty folder on the workspace's file system, removed afterwards unless it was moved."""
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        folder.chmod(self._scratch.parent.stat().st_mode)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _prepare(self) -> None:
        database = self.workspace.database
        if not database.exists():
            with self.staging() as folder:  # a half-made database never has the real name
                _migrate(folder / database.name)
                (folder / database.name).rename(database)
        try:
            with connect(database, write=False, patience=_PATIENCE) as connection:
                current = is_current(connection)
        except HeldError as error:
            self._note(error)
            return
        if not current:
            connect(database, write=True, patience=_PATIENCE).close()  # names whoever is in the way
            _migrate(database)

    def _reader(self) -> Connection:
        if self._ingest():
            try:
                return connect(self.workspace.database, write=False, patience=0 if self._held else _PATIENCE)
            except HeldError as error:
                self._note(error)
        return connect(self._updated_copy(), write=False, patience=0)

    def _ingest(self) -> bool:
        """Whether the database now has all that was written."""
        if not (shards := inbox.waiting(self.workspace.inbox)):
            return True
        try:
            connection = connect(self.workspace.database, write=True, patience=0 if self._held else _PATIENCE)
        except HeldError as error:
            self._note(error)
            return False
        with connection:
            if not is_current(connection):
                raise CausalError("Another release of causal has this workspace's schema. Run the command again.")
            for shard in shards:
                if inbox.apply(connection, shard):
                    inbox.discard(shard, self._scratch)
        self._held, self._copy = False, None
        return True

    def _updated_copy(self) -> Path:
        shards = inbox.waiting(self.workspace.inbox)
        if not self._copy or self._copied_at != self._modified():
            folder, self._in_copy, self._copied_at = Path(tempfile.mkdtemp(dir=self._scratch)), set(), self._modified()
            for path in self.workspace.root.glob(f"{self.workspace.database.name}*"):
                # Closing a file drops this process's locks on it, and the holder may be this process.
                if subprocess.run([sys.executable, "-c", _COPY, path, folder], capture_output=True).returncode:
                    raise CausalError(f"{path} is held open and could not be copied. Close it, or free some disk.")
            self._copy = folder / self.workspace.database.name
            _migrate(self._copy)
        if new := [shard for shard in shards if shard not in self._in_copy]:
            with connect(self._copy, write=True, patience=0) as connection:
                self._in_copy |= {shard for shard in new if inbox.apply(connection, shard)}
        return self._copy

    def _modified(self) -> int:
        return self.workspace.database.stat().st_mtime_ns

    def _note(self, error: HeldError) -> None:
        if not self._held:
            log.warning("%s Going on; results wait in the inbox until `causal status` or a run finds it free.", error)
        self._held = True

    def _own_scratch(self) -> Path:
        """A folder that lasts as long as this store. Those of killed processes are cleared."""
        self.workspace.scratch.mkdir(parents=True, exist_ok=True)
        for folder in self.workspace.scratch.iterdir():
            try:
                with FileLock(folder / "alive", blocking=False):
                    shutil.rmtree(folder, ignore_errors=True)
            except (Timeout, OSError):
                continue
        folder = Path(tempfile.mkdtemp(dir=self.workspace.scratch))
        self._alive = FileLock(folder / "alive", thread_local=False)
        self._alive.acquire()
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, duckdb.IOException, duckdb.FatalException, duckdb.TransactionException) as error:
            raise CausalError(
                f"Could not write to the workspace {self.workspace.root}: {error}. "
                "What was stored before is intact; mend the cause and run again."
            ) from error


def _migrate(database: Path) -> None:
    from causal_assets.store.migrate import migrate  # Alembic is slow to import and seldom needed

    migrate(database)
