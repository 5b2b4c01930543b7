"""`python -m causal_migrations "Message"` writes the next migration from changes to the tables."""

import re
import sys
import tempfile
from pathlib import Path

import duckdb_sqlalchemy.alembic_impl  # noqa: F401  (registers the dialect with Alembic)
from alembic import command

from causal_assets.store.migrate import alembic_config, engine_for
from causal_assets.store.stamp import MIGRATIONS

with tempfile.TemporaryDirectory() as folder, engine_for(Path(folder) / "empty.duckdb").begin() as connection:
    config = alembic_config(connection)
    command.upgrade(config, "head")
    number = len(list(MIGRATIONS.glob("versions/*.py"))) + 1
    command.revision(config, sys.argv[1], autogenerate=True, rev_id=f"{number:04}")

# Descriptions are applied on opening, and the rest of what is dropped here restates defaults.
written = max(MIGRATIONS.glob("versions/*.py"))
noise = r",\s+info=\{.*\}|, autoincrement=False(?=, nullable=True)|, nullable=True| *# ###.*\n"
written.write_text(re.sub(noise, "", written.read_text(encoding="utf-8")), encoding="utf-8")
