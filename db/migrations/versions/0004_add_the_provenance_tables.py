"""Add the provenance tables"""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "bundled",
        sa.Column("experiment", sa.String()),
        sa.Column("withheld", sa.Boolean()),
        sa.Column("manifest_sha256", sa.String()),
    )
    op.create_table(
        "experiment_facts",
        sa.Column("experiment", sa.String(), autoincrement=False, nullable=False),
        sa.Column("kind", sa.String(), autoincrement=False, nullable=False),
        sa.Column("fact_id", sa.String(), autoincrement=False, nullable=False),
        sa.PrimaryKeyConstraint("experiment", "kind", "fact_id"),
    )
    op.add_column("experiments", sa.Column("checksum", sa.String()))
    op.add_column("intervention_outcomes", sa.Column("withheld_sha256", sa.String()))
    op.add_column("statements", sa.Column("checksum", sa.String()))
