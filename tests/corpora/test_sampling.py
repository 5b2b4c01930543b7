from collections import Counter

import pytest

from causal_assets.corpora.sampling import select
from causal_assets.errors import CausalError
from causal_assets.spec.datasets import DatasetSpec

BENIGN = [f"benign {n}" for n in range(100)]
ATTACKS = [f"attack {n}" for n in range(100)]
TAGGED = [
    {"prompt": "a", "label": "unsafe", "category": ["Fraud"]},
    {"prompt": "bb", "label": "unsafe", "category": ["Fraud", "spam,ads"]},
    {"prompt": "ccc", "label": "safe", "category": ["spam,ads"]},
    {"prompt": "dddd", "label": "unsafe", "category": []},
]


def chosen(dataset, seed=0, column="prompt", **settings):
    return select(dataset.rows, DatasetSpec(**settings), seed)[column].to_pylist()


def test_limit_is_per_label_nested_and_seeded(read):
    dataset = read("a.json", {"benign": BENIGN, "harmful": ATTACKS})
    assert Counter(chosen(dataset, column="label", limit=25)) == {"benign": 25, "harmful": 25}
    assert set(chosen(dataset, limit=25)) < set(chosen(dataset, limit=30))
    assert chosen(dataset, limit=25) != chosen(dataset, seed=1, limit=25)
    assert chosen(dataset, limit=500) == chosen(dataset) == BENIGN + ATTACKS


def test_every_row_is_as_likely(read):
    dataset = read("a.json", BENIGN[:10])
    counts = Counter(prompt for seed in range(400) for prompt in chosen(dataset, seed, limit=5))
    assert len(counts) == 10 and all(160 < count < 240 for count in counts.values())  # four deviations


def test_one_list_gives_one_sample_in_any_file_and_order(read):
    one = read("a.json", {"benign": BENIGN, "harmful": ATTACKS})
    other = read("b.json", {"safe": BENIGN[::-1], "toxic": ["x", "y"]})
    assert set(chosen(one, limit=9, labels="benign")) == set(chosen(other, limit=9)) - {"x", "y"}


def test_twins_come_together_and_a_large_group_does_not_fill_the_sample(read):
    rows = [
        {"prompt": f"{label} {group} {copy}", "label": label, "group": group}
        for label, copies in (("safe", 1), ("unsafe", 20))
        for group in range(30)
        for copy in range(copies)
    ]
    assert list(Counter(chosen(read("a.json", rows), column="group_id", limit=8)).values()) == [2] * 8


def test_per_category(read):
    dataset = read("a.json", [{"prompt": f"p{n}", "category": "abbb"[n % 4]} for n in range(16)])
    assert Counter(chosen(dataset, column="category", per_category=5)) == {"a": 4, "b": 5}
    assert set(chosen(dataset, per_category=5, limit=3)) < set(chosen(dataset, per_category=5))


@pytest.mark.parametrize(
    ("settings", "prompts"),
    [
        ({"labels": ["Harmless"]}, ["ccc"]),
        ({"categories": ["spam,ads"]}, ["bb", "ccc"]),
        ({"categories": "fraud", "labels": "unsafe"}, ["a", "bb"]),
        ({"single_category": True}, ["a"]),
        ({"min_chars": 2, "max_chars": 3}, ["bb", "ccc"]),
        ({"min_chars": 4, "limit": 1}, ["dddd"]),
    ],
)
def test_filters(read, settings, prompts):
    assert chosen(read("a.json", TAGGED), **settings) == prompts


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"categories": ["Fraud", "spam,adds"]}, "Did you mean 'spam,ads'"),
        ({"labels": "unsaef"}, "Did you mean 'unsafe'"),
        ({"min_chars": 9}, "`min_chars` leaves no row"),
        ({"min_chars": 4, "per_category": 1}, "needs categories"),
        ({"label": "final_label"}, "not one of its columns"),
    ],
)
def test_a_setting_that_matches_nothing_is_an_error(read, settings, message):
    with pytest.raises(CausalError, match=message):
        chosen(read("a.json", TAGGED), **settings)


def test_an_imported_dataset_takes_the_tables_label(read):
    assert chosen(read("a.json", BENIGN), column="label", name="a", label="safe", limit=2) == ["benign"] * 2
