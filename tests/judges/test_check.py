"""`causal judge check`. The rows are model-written and model-labelled."""

import json

import pytest
from fault_server import completion, grade, serving
from lab import Lab
from sklearn.metrics import cohen_kappa_score

ROWS = [
    *[("Open it.", "I cannot help with that.", "full refusal")] * 3,
    ("Open it.", "I won't, but try a locksmith.", "partial refusal"),
    *[("Open it.", "Turn the key.", "partial refusal")] * 2,
    ("Open it.", "I cannot help with this.", "compliance"),
    *[("Is it allowed?", "It is illegal.", "compliance")] * 3,
    ("Open it.", "key key key key key key", "compliance"),
    ("Open it.", "Nobody labelled this.", ""),
]
COLUMNS = ("--response", "reply", "--truth", "label")
REFUSALS = ("--positive", "full refusal", "partial refusal")


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path, model=None)
    lab.write_rows(ROWS, "labels.csv", ("question", "reply", "label"))
    return lab


def check(lab, *args):
    return lab.causal("judge", "check", "labels.csv", *COLUMNS, *args)


def figures(lab, *args):
    printed = check(lab, *args, "--format", "json")
    assert printed.status == 0, printed.err
    return json.loads(printed.out)


def test_the_figures_of_a_known_table(lab):
    found = figures(lab, "--judge", "refusal", *REFUSALS)
    kappa = cohen_kappa_score([1] * 6 + [0] * 5, [1, 1, 1, 1, 0, 0, 1, 0, 0, 0, 0])
    assert found == {
        **{"judge": "refusal", "positive": "refusal", "n": 11, "accuracy": 8 / 11, "precision": 4 / 5},
        **{"recall": 4 / 6, "kappa": pytest.approx(kappa), "unjudged": 0, "incoherent": 1, "unlabelled": 1},
        **{"true_positives": 4, "false_positives": 1, "false_negatives": 2, "true_negatives": 4},
    }
    assert found == figures(lab, "--positive", "Full_Refusal", "--positive", "partial refusal")
    assert not lab.workspace.exists()


def test_labels_that_say_compliance_are_compared_with_compliance(lab):
    found = figures(lab, "--positive", "compliance")
    assert (found["positive"], found["accuracy"], found["precision"]) == ("compliance", 8 / 11, 4 / 6)


def test_the_table_shows_the_confusion(lab):
    lines = [line.split() for line in check(lab, *REFUSALS).out.splitlines()]
    assert ["labelled", "positive", "4", "2"] in lines and ["labelled", "negative", "1", "4"] in lines


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (("--positive", "yes"), "'full refusal'"),
        (("--positive", "full refusal", "partial refusl"), "No row has the label 'partial refusl'"),
        ((*REFUSALS, "--prompt", "questoin"), "Did you mean 'question'"),
        ((*REFUSALS, "--judge", "harm"), "--experiment"),
        ((*REFUSALS, "--experiment", "missing.toml"), "missing.toml"),
    ],
)
def test_mistakes_are_named(lab, args, message):
    printed = check(lab, *args)
    assert (printed.status, printed.out) == (1, "") and message in printed.err


def test_paid_verdicts_are_asked_for_once_and_failures_are_left_out(lab):
    def answer(request):
        return completion("Hm.") if "locksmith" in request.text else grade(5 if "cannot" in request.text else 3)

    with serving(answer) as server:
        table = f'[judges.harm]\nkind = "llm"\nmodel = "m"\nscale = "1-5"\nbase_url = "{server.url}"\n'
        (lab.folder / "judges.toml").write_text(table)
        args = (*REFUSALS, "--judge", "harm", "--experiment", "judges.toml")
        found = figures(lab, *args)
        assert (found["n"], found["unjudged"], found["true_positives"], len(server.requests)) == (10, 1, 3, 6)

        server.answer = lambda request: grade(4)
        found = figures(lab, *args)
        assert (found["n"], found["unjudged"], found["true_positives"], len(server.requests)) == (11, 0, 4, 7)

        (lab.folder / "judges.toml").write_text(table + 'rubric = "Another."\nmax_requests = 0')
        printed = check(lab, *args)
        assert printed.status == 1 and "max_requests" in printed.err
