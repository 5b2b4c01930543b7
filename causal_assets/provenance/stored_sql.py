"""The queries stored with findings, which may have come in a stranger's bundle."""

import duckdb

from causal_assets.errors import CausalError
from causal_assets.store.connection import Connection
from causal_assets.store.sql import require_experiment


def one_query(connection: Connection, sql: str | None) -> str:
    """The SQL, if it is a single query and the connection is sealed. More could shadow the tables under check."""
    assert not connection.execute("select current_setting('enable_external_access')").fetchall()[0][0]
    if [statement.type for statement in connection.extract_statements(sql or "")] != [duckdb.StatementType.SELECT]:
        raise CausalError("The stored SQL is not a single query, so it was not run.")
    return str(sql)


def require_complete(connection: Connection, experiment: str) -> None:
    require_experiment(connection, experiment)
    if not connection.execute("from completions where experiment = ?", [experiment]).fetchall():
        raise CausalError(f"'{experiment}' has not run to its end, so it has no findings. Run it again.")
