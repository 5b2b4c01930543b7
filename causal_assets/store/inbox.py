"""Changes on their way into the database.

Every write is first a shard: a folder of Parquet files that appears whole or not at all. Applying a shard twice
changes nothing, so a crash between committing it and deleting it is harmless and no ledger is needed.
"""

import json
import logging
import os
import shutil
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from causal_assets.ids import file_sha256
from causal_assets.store.catalog import all_tables, arrow_schema, checksum_sql
from causal_assets.store.connection import Connection

log = logging.getLogger(__name__)

Rows = pa.Table | Iterable[Mapping[str, Any]]
_MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Change:
    """Rows for a table. They replace those that match `scope`, and take its values; without one, keys that are
    stored already stay as they are. A list in the scope matches any of its values."""

    table: str
    rows: Rows = ()
    scope: Mapping[str, str | list[str]] | None = None

    def arrow(self) -> pa.Table:
        schema, given = arrow_schema(self.table), self.rows
        if not isinstance(given, pa.Table):
            listed = list(given)
            names = set().union(*listed)
            given = pa.Table.from_pylist(listed, pa.schema(schema.field(name) for name in names))
        columns = {name: given[name].cast(schema.field(name).type) for name in given.column_names}
        fixed = {name: value for name, value in (self.scope or {}).items() if isinstance(value, str)}
        for column in schema:
            if column.name not in columns:
                columns[column.name] = pa.repeat(pa.scalar(fixed.get(column.name), column.type), len(given))
        return pa.table(columns).select(schema.names)


def deposit(inbox: Path, staging: Path, changes: Sequence[Change]) -> Path:
    """Writes a shard in the empty folder `staging`, and moves it into the inbox once it is on disk."""
    manifest = []
    for i, change in enumerate(changes):
        rows, path = change.arrow(), staging / f"{i}.parquet"
        if len(rows):
            pq.write_table(rows, path)
        sha256 = file_sha256(path) if len(rows) else None
        manifest.append({"table": change.table, "scope": change.scope, "sha256": sha256})
    (staging / _MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")
    name = f"{time.time_ns()}-{os.getpid()}-{file_sha256(staging / _MANIFEST)[:16]}"
    return move_durably(staging, inbox / name)


def move_durably(folder: Path, target: Path) -> Path:
    for path in [*folder.rglob("*"), folder]:
        _sync(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    folder.rename(target)
    _sync(target.parent)
    return target


def waiting(inbox: Path) -> list[Path]:
    return sorted(inbox.glob("[0-9]*"))


def apply(connection: Connection, shard: Path) -> bool:
    """Applies a shard in one transaction; a damaged one is set aside, and its results are computed again."""
    if (manifest := _intact_manifest(shard)) is None:
        log.warning("Set aside the damaged shard %s; the next run computes its results again.", shard.name)
        shard.rename(shard.with_name(f"damaged-{shard.name}"))
        return False
    connection.begin()
    for i, change in enumerate(manifest):
        table = all_tables()[change["table"]]
        if (scope := change["scope"]) is not None:
            matches = [f'"{name}" in (select unnest(?))' for name in scope] or ["true"]
            values = [[value] if isinstance(value, str) else value for value in scope.values()]
            connection.execute(f"delete from {table.name} where {' and '.join(matches)}", values)
        if change["sha256"]:
            checksum = f", {sql} as checksum" if (sql := checksum_sql(table.name)) else ""
            verb = "insert or ignore" if table.primary_key else "insert"
            connection.register("shard", pq.read_table(shard / f"{i}.parquet"))
            connection.execute(f"{verb} into {table.name} by name select *{checksum} from shard")
    connection.commit()
    return True


def discard(shard: Path, scratch: Path) -> None:
    """Renamed first, since half a shard in the inbox would look damaged."""
    shutil.rmtree(shard.rename(scratch / shard.name))


def _intact_manifest(shard: Path) -> list[dict[str, Any]] | None:
    try:
        if not file_sha256(shard / _MANIFEST).startswith(shard.name.rsplit("-", 1)[-1]):
            return None
        manifest: list[dict[str, Any]] = json.loads((shard / _MANIFEST).read_text(encoding="utf-8"))
        intact = all(
            not c["sha256"] or file_sha256(shard / f"{i}.parquet") == c["sha256"] for i, c in enumerate(manifest)
        )
    except FileNotFoundError:
        return None
    return manifest if intact else None


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
