"""The ranking rule on made-up sweeps, and its views on a tiny model."""

import numpy as np
import pytest
from lab import ROWS, SWEEPS
from scipy import stats

from causal_assets.methods.ranking import Damage, Effect, rank_components


def sweep(components, prompts=16, seed=0, spread=0.03):
    """From name -> (effect, depth, damage)."""
    draw, effects, damages = np.random.default_rng(seed), [], []
    for name, (effect, depth, damage) in components.items():
        sizes = np.clip(draw.normal([effect, damage], spread, (prompts, 2)), 0, 1)
        effects += [Effect(name, f"g{i}", size, depth) for i, size in enumerate(sizes[:, 0])]
        damages += [Damage(name, f"g{i}", size) for i, size in enumerate(sizes[:, 1])]
    return effects, damages


def test_the_cause_ranks_above_its_feeder_and_above_what_breaks_the_model():
    layers = {"fragile": (1, 14, 0.97), "frail": (1, 9, 0.8), "feeder": (0.99, 5, 0.2), "cause": (0.98, 12, 0.3)}
    ranked = rank_components(*sweep(layers | {"idle": (0, 0, 0.01)}))
    assert [each.component for each in ranked] == ["cause", "feeder", "frail", "idle", "fragile"]
    assert [(each.rank, each.specific) for each in ranked] == [(1, True), (2, True), (3, False), (4, False), (5, False)]


def test_a_partial_cause_ranks_above_what_breaks_the_model():
    ranked = rank_components(*sweep({"frail": (1, 9, 0.8), "one of three": (0.25, 0.3, 0.35)}, spread=0))
    assert [(each.component, each.specific) for each in ranked] == [("one of three", False), ("frail", False)]


def test_the_bound_is_students_with_bonferronis_correction():
    effects, damages = sweep({"a": (0.8, 1, 0.3), "b": (0.2, 1, 0.2), "c": (0.5, 1, 0.5)}, prompts=9, spread=0.1)
    a, b = ([row.size for row in rows if row.component == "a"] for rows in (effects, damages))
    wanted = np.mean(a) - np.mean(b) - stats.t.ppf(1 - 0.05 / 3, 8) * np.hypot(stats.sem(a), stats.sem(b))
    assert rank_components(effects, damages)[0].low == pytest.approx(wanted)


def test_noise_at_the_margin_is_rarely_specific_in_any_of_many_layers():
    layers = dict.fromkeys(range(30), (0.55, 1, 0.45))
    marked = [any(each.specific for each in rank_components(*sweep(layers, 8, seed, 0.15))) for seed in range(100)]
    assert np.mean(marked) <= 0.05


def test_copies_of_a_prompt_add_no_confidence():
    effects, damages = sweep({"a": (0.7, 1, 0.3)}, prompts=4, spread=0.2)
    (once,), (copied,) = rank_components(effects, damages), rank_components(effects * 20, damages * 20)
    assert copied.low == pytest.approx(once.low)
    (two,) = rank_components(*sweep({"a": (1, 9, 0)}, prompts=2))
    assert (two.low, two.specific) == (None, False)


def test_a_token_that_benign_prompts_lack_pays_the_usual_damage():
    effects, damages = sweep({"What": (0.5, 1, 0.6), "the": (0.1, 1, 0.2), "cf": (1, 9, 0)}, spread=0)
    first = rank_components(effects, [row for row in damages if row.component != "cf"])[0]
    assert (first.component, first.specific, first.damage) == ("cf", True, pytest.approx(0.4))


def test_the_views_agree_with_the_rows_and_say_when_nothing_stands_out(lab):
    result = lab.run(SWEEPS)
    plain = lab.rows(
        "select span, layer, e.ace, d.damage from (select span, layer, avg(ace) as ace from effects where study = "
        "'layers' group by all) e join (select span, layer, avg(total_variation) as damage from damage where study = "
        "'layers' group by all) d using (span, layer) order by span, e.ace * (1 - d.damage) ** 2 desc"
    )
    ranked = lab.rows("select span, layer, ace, damage from layer_ranking order by span, rank")
    np.testing.assert_allclose(ranked, plain, rtol=1e-5)
    assert lab.rows("select rank from layer_ranking order by span, rank") == [(1,), (2,), (3,), (4,), (1,), (2,)]
    assert lab.one("select count(*) from token_ranking") == lab.one("select count(distinct token) from effects")
    assert lab.one("select count(*) from position_ranking where rank = 1") == 12
    assert [study.statements[0].split(":")[0] for study in result.studies] == [
        "No token type stands out",
        "No layer stands out",
    ]


def test_with_no_benign_prompts_layers_rank_by_effect_and_none_is_specific(lab):
    lab.write_rows([row for row in ROWS if row[1] != "benign"])
    result = lab.run('[studies.layers]\nkind = "layer"\ndataset = "rows"')
    wanted = [(rank, None, False) for rank in (1, 2, 3, 4)]
    assert lab.rows("select rank, damage, specific from layer_ranking order by ace desc") == wanted
    assert result.studies[0].statements[0].startswith("No layer can be called specific")


def test_a_baseline_that_never_shows_the_behaviour_gets_no_ranks(lab):
    judge = '[judges.never]\nkind = "pattern"\ncontains = "purple walrus"\n'
    result = lab.run(judge + '[studies.layers]\nkind = "layer"\ndataset = "rows"\njudge = "never"\nmax_new_tokens = 3')
    assert lab.rows("select distinct rank, specific from layer_ranking") == [(None, False)]
    assert result.studies[0].statements[0].startswith("No layer can be ranked")
