"""The token level (Eq. 2, 11, 16): each token in turn is replaced."""

from collections.abc import Iterator
from functools import cached_property

from causal_assets.interventions import Edit, ReplaceToken
from causal_assets.methods.estimators import MEAN
from causal_assets.spec.studies import TokenSpec
from causal_assets.studies.findings import Measure
from causal_assets.studies.prompts import Prompt
from causal_assets.studies.study import Summary
from causal_assets.studies.sweep import Attempt, SweepStudy


class TokenStudy(SweepStudy[TokenSpec]):
    @cached_property
    def replacement(self) -> int:
        return self.session.base.single_token(self.spec.replacement)

    def check(self) -> None:
        super().check()
        _ = self.replacement

    def attempts(self, prompt: Prompt) -> list[Attempt]:
        encoding = prompt.encoding
        positions = range(len(encoding.token_ids))
        if not self.spec.include_template:
            positions = positions[encoding.user_start : encoding.user_stop]
        return [(ReplaceToken(i, self.replacement), {"position": i, "token": encoding.tokens[i]}) for i in positions]

    def no_op(self, prompt: Prompt) -> Edit:
        position = prompt.encoding.user_start
        return ReplaceToken(position, prompt.encoding.token_ids[position])

    def measures(self) -> Iterator[Measure]:
        yield from super().measures()
        yield Measure(
            "token_ace",
            "Eq. 16: a token type's ace, averaged over the prompts that hold it (with a judge, the jailbroken ones)",
            "select judge, token, avg(ace) as value, group_id, example_id, list(trial_id order by trial_id) as "
            f"trial_ids\nfrom measurements\nwhere {self.mine} and role = 'treatment' and status = 'scored' "
            "and baseline_success is not false\ngroup by judge, token, group_id, example_id",
            MEAN,
        )

    def summaries(self) -> Iterator[Summary]:
        yield from super().summaries()
        yield Summary(
            "Token types with the largest mean effect",
            "select token, judge, value as ace, low, high, n as prompts, finding_id from findings "
            f"where {self.mine} and metric = 'token_ace' order by low desc nulls last, value desc, token limit 10",
        )
