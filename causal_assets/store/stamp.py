"""Whether a database has this release's schema, found out without importing SQLAlchemy."""

from functools import cache
from pathlib import Path

import duckdb

import causal_migrations
from causal_assets.ids import bytes_id
from causal_assets.store.connection import Connection

MIGRATIONS = Path(causal_migrations.__file__).parent
_HERE = Path(__file__).parent


def view_files() -> list[Path]:
    return sorted((_HERE / "views").glob("*.sql"))


@cache
def stamp() -> str:
    sources = [*sorted(MIGRATIONS.glob("versions/*.py")), *sorted(_HERE.glob("tables/*.py")), *view_files()]
    return bytes_id(b"".join(path.read_bytes() for path in sources))


def is_current(connection: Connection) -> bool:
    try:
        return connection.execute("select stamp from schema_stamp").fetchall() == [(stamp(),)]
    except duckdb.CatalogException:
        return False
