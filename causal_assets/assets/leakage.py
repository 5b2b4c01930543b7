"""The check that stops a run before it reports on a detector that was tested on what it was trained on."""

import dagster as dg

from causal_assets.assets.graph import experiments
from causal_assets.assets.pipeline import Pipeline
from causal_assets.errors import CausalError

_LEAKS = """
with trained as (from detector_rows where experiment = $1 and used_for = 'train'),
tested as (from detector_rows where experiment = $1 and used_for = 'test')
select count(*) as n from tested
where (study, group_id) in (select study, group_id from trained)
    or (study, prompt) in (select study, prompt from trained)
"""


@dg.asset_check(
    asset="detector_models",
    blocking=True,
    partitions_def=experiments,
    required_resource_keys={"pipeline"},
    description="No test prompt shares its group or its text with a training prompt",
)
def no_leakage(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
    pipeline: Pipeline = context.resources.pipeline
    leaked = pipeline.session.store.rows(_LEAKS, [pipeline.session.spec.name])[0]["n"]
    if leaked:
        pipeline.error = CausalError(
            f"{leaked:,} test prompts share a group or a text with training prompts, so no finding was written. "
            "The table `detector_rows` lists both sides. This is a fault in causal: please report it."
        )
    return dg.AssetCheckResult(passed=not leaked, metadata={"leaked_prompts": leaked})
