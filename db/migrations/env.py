"""Alembic's entry point. The store passes in its own connection, inside its own transaction."""

from alembic import context

from causal_assets.store.catalog import all_tables
from causal_assets.store.tables.columns import metadata

all_tables()
context.configure(connection=context.config.attributes["connection"], target_metadata=metadata)
context.run_migrations()
