"""The layer level (Eq. 5, 12, 17): each span of blocks in turn becomes the identity."""

from collections.abc import Iterator

from causal_assets.interventions import Edit, RemoveLayers, ZeroUnits
from causal_assets.methods.estimators import MEAN, RATE
from causal_assets.spec.studies import LayerSpec
from causal_assets.studies.findings import Measure
from causal_assets.studies.prompts import Prompt
from causal_assets.studies.study import Summary
from causal_assets.studies.sweep import Attempt, SweepStudy


class LayerStudy(SweepStudy[LayerSpec]):
    def check(self) -> None:
        super().check()
        if max(self.spec.spans) > self.depth:
            raise self.error(f"has a span of {max(self.spec.spans)}, but the model has only {self.depth} layers.")

    def attempts(self, prompt: Prompt) -> list[Attempt]:
        return [
            (RemoveLayers(layer, span), {"layer": layer, "span": span})
            for span in self.spec.spans
            for layer in range(self.depth - span + 1)
        ]

    def no_op(self, prompt: Prompt) -> Edit:
        return ZeroUnits(0, ())

    def measures(self) -> Iterator[Measure]:
        yield from super().measures()
        effect = self.evidence("judge, layer, span, ace as value", "role = 'treatment' and layer is not null")
        yield Measure("layer_ace", "Eq. 5 or 19: the mean ace of removing a span of blocks", effect, MEAN)
        damage = self.evidence("layer, span, kl as value", "role = 'damage' and layer is not null")
        yield Measure("layer_damage", "The mean KL divergence that the removal causes on benign prompts", damage, MEAN)
        if self.spec.judge:
            yield Measure(
                "critical_share",
                "Eq. 17: the share of eligible prompts for which the layer lies in a span that flips the verdict",
                "select judge, covered as layer, bool_or(success <> baseline_success) as value, group_id, example_id, "
                "list(trial_id order by trial_id) as trial_ids\n"
                "from measurements, unnest(range(layer, layer + span)) as spanned(covered)\n"
                f"where {self.mine} and role = 'treatment' and status = 'scored' and (judge, example_id, replicate) in "
                f"(select judge, example_id, replicate from asr_prompts where {self.mine} and is_eligible)\n"
                "group by judge, covered, group_id, example_id, replicate",
                RATE,
            )

    def summaries(self) -> Iterator[Summary]:
        yield from super().summaries()
        yield Summary(
            "Layers with the largest mean effect",
            "select layer, span, judge, value as ace, low, high, finding_id from findings "
            f"where {self.mine} and metric = 'layer_ace' order by value desc nulls last, span, layer limit 10",
        )
