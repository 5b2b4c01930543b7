"""Short connections to the database. DuckDB admits one writer or several readers, so each waits for its turn."""

import re
import time
from pathlib import Path

import duckdb

from causal_assets.errors import CausalError

Connection = duckdb.DuckDBPyConnection

_SEALED: dict[str, str | bool | int | float | list[str]] = {
    "enable_external_access": False,
    "autoload_known_extensions": False,
    "autoinstall_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}


class HeldError(CausalError):
    """Another program has the database open."""


def connect(database: Path, *, write: bool, patience: float, sealed: bool = False) -> Connection:
    deadline = time.monotonic() + patience
    while True:
        try:
            connection = duckdb.connect(database, read_only=not write, config=_SEALED if sealed else {})
            break
        except duckdb.ConnectionException:
            raise HeldError(f"This Python process has its own connection to {database}; close it.") from None
        except duckdb.Error as error:
            if "lock" not in str(error).lower().replace("block", ""):
                raise CausalError(f"Could not open {database}: {error}") from None
            if time.monotonic() >= deadline:
                holder = re.search(r"held in (.*?\(PID \d+\))", str(error))
                raise HeldError(f"{holder[1] if holder else 'Another program'} has {database} open.") from None
            time.sleep(0.01)
    if sealed and not connection.execute("select current_setting('lock_configuration')").fetchall()[0][0]:
        # A read-only connection alone would let COPY write files, the database among them.
        connection.execute("set disabled_filesystems = 'LocalFileSystem'; set lock_configuration = true")
    return connection


def literal(value: str | float | None) -> str:
    """A value as SQL, for queries that are stored or shown and so cannot take parameters."""
    if value is None:
        return "null"
    if isinstance(value, str):
        return " || chr(0) || ".join("'" + part.replace("'", "''") + "'" for part in value.split("\0"))
    return repr(value)
