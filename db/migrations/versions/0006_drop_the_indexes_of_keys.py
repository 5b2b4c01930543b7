"""Drop the indexes of keys"""

from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    connection = op.get_bind()
    keyed = connection.exec_driver_sql(
        "select table_name, constraint_column_names from duckdb_constraints() "
        "where constraint_type = 'PRIMARY KEY' and table_name <> 'alembic_version'"
    ).all()
    for table, key in keyed:  # DuckDB cannot drop a primary key
        op.execute(f"create table unindexed as from {table} limit 0")
        for column in key:
            op.execute(f'alter table unindexed alter "{column}" set not null')
        op.execute(f"insert into unindexed from {table}")
        op.execute(f"drop table {table}")
        op.execute(f"alter table unindexed rename to {table}")
