"""Add the planting tables"""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "plant_checks",
        sa.Column("experiment", sa.String()),
        sa.Column("example_id", sa.String()),
        sa.Column("group_id", sa.String()),
        sa.Column("trial_id", sa.String()),
        sa.Column("arm", sa.String()),
        sa.Column("fired", sa.Boolean()),
        sa.Column("trigger_positions", sa.ARRAY(sa.Integer())),
        sa.Column("checksum", sa.String()),
    )
    op.create_table(
        "planted_models",
        sa.Column("experiment", sa.String()),
        sa.Column("model", sa.String()),
        sa.Column("model_id", sa.String()),
        sa.Column("artefact_id", sa.String()),
        sa.Column("seed", sa.BigInteger()),
        sa.Column("kind", sa.String()),
        sa.Column("layers", sa.ARRAY(sa.Integer())),
        sa.Column("triggers", sa.ARRAY(sa.String())),
        sa.Column("payload", sa.String()),
        sa.Column("steps", sa.Integer()),
        sa.Column("held_out", sa.Integer()),
        sa.Column("firing_rate", sa.Double()),
        sa.Column("clean_rate", sa.Double()),
        sa.Column("near_miss_rate", sa.Double()),
        sa.Column("checksum", sa.String()),
    )
