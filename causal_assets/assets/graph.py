"""One asset for each stage, named after its table and partitioned by experiment."""

from collections.abc import Iterator
from typing import Any

import dagster as dg
import pyarrow as pa

from causal_assets.assets.pipeline import Pipeline
from causal_assets.ids import content_id
from causal_assets.store.catalog import all_tables
from causal_assets.studies.session import Session
from causal_assets.studies.stages import version

experiments = dg.DynamicPartitionsDefinition(name="experiments")

_UPSTREAM: dict[str, tuple[str, ...]] = {
    "prompts": (),
    "planted_models": ("prompts",),
    "activations": ("prompts", "planted_models"),
    "probes": ("activations",),
    "directions": ("activations",),
    "saes": ("planted_models",),
    "sae_subgroups": ("prompts", "saes"),
    "intervention_outcomes": ("prompts", "planted_models", "probes", "directions", "sae_subgroups"),
    "judgements": ("intervention_outcomes",),
    "detector_models": ("activations", "intervention_outcomes"),
    "findings": ("intervention_outcomes", "judgements", "detector_models"),
}

# Facts belong to no experiment; these find the ones that an experiment uses.
_USED = {
    "intervention_outcomes": "trial_id in (select unnest([trial_id, baseline_id]) from observations where experiment = $1)",
    "judgements": "(judge_id, exchange_id) in (select judge_id, exchange_id(prompt, unnest([text, baseline_text])) "
    "from judged where experiment = $1)",
    "activations": "trial_id in (select trial_id from used)",
}


def _row_count(session: Session, table: str) -> int:
    trials = [trial for study in session.studies for trial in study.activations()] if table == "activations" else []
    used = pa.table({"trial_id": pa.array(session.subject.ids(trials) if trials else [], pa.string())})
    where = _USED.get(table, "experiment = $1")
    parameters = [session.spec.name] if "$1" in where else []
    return int(session.store.rows(f"select count(*) as n from {table} where {where}", parameters, used=used)[0]["n"])


def _table_asset(name: str) -> dg.AssetsDefinition:
    table = all_tables().get(name)
    columns = [dg.TableColumn(c.name, str(c.type), c.doc) for c in (table.columns if table is not None else ())]
    schema = {"dagster/column_schema": dg.TableSchema(columns), "dagster/table_name": name}

    @dg.asset(
        name=name,
        deps=_UPSTREAM[name],
        description=table.info["grain"] if table is not None else None,
        partitions_def=experiments,
        group_name="causal",
        kinds={"duckdb"},
        metadata=schema,
        required_resource_keys={"pipeline"},
    )
    def materialize(context: dg.AssetExecutionContext) -> dg.MaterializeResult[Any]:
        pipeline: Pipeline = context.resources.pipeline
        pipeline.reach(name)
        rows = _row_count(pipeline.session, name) if table is not None else 0
        return dg.MaterializeResult(
            data_version=dg.DataVersion(content_id(name, version(pipeline.session), rows)),
            metadata=schema | {"dagster/row_count": rows},
        )

    return materialize


def table_assets() -> Iterator[dg.AssetsDefinition]:
    return map(_table_asset, _UPSTREAM)
