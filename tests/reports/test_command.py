"""Merging, refusals and the output folder."""

import csv
import shutil

import pytest
from lab import ROWS, Lab

import causal_assets
from causal_assets.errors import CausalError
from causal_assets.reports import folder
from causal_assets.store.inbox import Change
from causal_assets.store.store import Store
from causal_assets.store.workspace import Workspace


def judged(kind, pattern="e"):
    judge = f'[judges.j]\nkind = "pattern"\npattern = "{pattern}"\n'
    study = f'[studies.s]\nkind = "{kind}"\ndataset = "rows"\njudge = "j"\nmax_new_tokens = 2\n'
    return f"{judge}{study}stop_at_first_success = true\n"


@pytest.fixture(scope="module")
def several(tmp_path_factory, tiny_model):
    """Studies that stop early have no figures, which keeps these reports quick."""
    lab = Lab(tmp_path_factory.mktemp("several"), tiny_model)
    lab.write_rows(ROWS[:4])
    lab.run(judged("token"), name="tokens")
    lab.run(judged("layer"), name="layers")
    lab.run(judged("layer"), name="halved", model='dtype = "bfloat16"')
    lab.run(judged("layer", pattern="a"), name="other_judge")
    return lab


def table_i(lab, out, *names):
    causal_assets.report(names, out, workspace=lab.workspace)
    rows = {}
    for row in csv.DictReader((out / "tables" / "table-i.csv").read_text().splitlines()):
        rows.setdefault((row["column"].split(" / ")[0], row["row_judge"]), set()).add(row["experiment"])
    return list(rows.values())


def test_experiments_are_merged_only_with_the_same_weights_and_judge(several, tmp_path):
    merged = table_i(several, tmp_path, "tokens", "layers", "halved", "other_judge", "layers")
    assert sorted(map(sorted, merged)) == [["halved"], ["layers", "tokens"], ["other_judge"]]


def test_an_experiment_stands_alone(several, tmp_path):
    assert table_i(several, tmp_path, "tokens") == [{"tokens"}]
    assert "other_judge" not in (tmp_path / "index.html").read_text()


def test_a_stale_experiment_is_marked_everywhere(several, tmp_path):
    path = several.folder / "halved.toml"
    path.write_text(path.read_text() + "# edited\n")
    ended = several.causal("report", "halved", "--out", tmp_path)
    assert ended.status == 0 and "stale: halved.toml changed" in ended.err
    for name in ("index.html", "report.md", "report.tex", "tables/table-i.md", "tables/table-i.tex"):
        assert "halved.toml changed" in (tmp_path / name).read_text(), name


def test_an_incomplete_or_unknown_experiment_is_refused_before_anything_is_written(several, tmp_path):
    copy = shutil.copytree(several.workspace, tmp_path / "copy")
    Store(Workspace.at(copy)).write(Change("completions", (), {"experiment": "tokens"}))
    for name, message in (("tokens", "Finish it with: causal run"), ("token", "Did you mean 'tokens'?")):
        ended = several.causal("report", "layers", name, "--workspace", copy, "--out", tmp_path / "out")
        assert ended.status == 1 and message in ended.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("out", "message"),
    [("rows.csv", "is a file"), ("rows.csv/in", "is a file"), ("causal-workspace/artefacts", "part of the workspace")],
)
def test_a_bad_folder_is_refused(several, out, message):
    ended = several.causal("report", "layers", "--out", out)
    assert ended.status == 1 and message in ended.err


def contents(out):
    return {p.relative_to(out).as_posix(): p.read_bytes() for p in out.rglob("[!.]*") if p.is_file()}


def test_a_rebuild_removes_its_own_leftovers_and_nothing_else(tmp_path):
    folder.write_folder(tmp_path, {"index.html": b"1", "tables/old.csv": b"1", "tables/edited.csv": b"1"})
    (tmp_path / "tables" / "edited.csv").write_bytes(b"mine")
    (tmp_path / "notes.txt").write_bytes(b"mine")
    folder.write_folder(tmp_path, {"index.html": b"2"})
    assert contents(tmp_path) == {"index.html": b"2", "tables/edited.csv": b"mine", "notes.txt": b"mine"}


@pytest.mark.parametrize("earlier", [{}, {"report.tex": b"1"}])
def test_a_file_of_the_users_is_never_replaced(tmp_path, earlier):
    folder.write_folder(tmp_path, earlier)
    (tmp_path / "report.tex").write_bytes(b"mine")
    with pytest.raises(CausalError, match=r"report\.tex"):
        folder.write_folder(tmp_path, {"index.html": b"2", "report.tex": b"2"})
    assert contents(tmp_path) == {"report.tex": b"mine"}


def test_an_interrupted_rebuild_can_be_repeated(tmp_path, monkeypatch):
    folder.write_folder(tmp_path, {"a": b"1", "b": b"1"})
    replace = folder._replace

    def full_disk(path, content):
        if path.name == "b":
            raise OSError("No space left on device")
        replace(path, content)

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(folder, "_replace", full_disk)
        folder.write_folder(tmp_path, {"a": b"2", "b": b"2"})
    folder.write_folder(tmp_path, {"a": b"3", "b": b"3"})
    assert contents(tmp_path) == {"a": b"3", "b": b"3"}


def test_sweeps_with_no_benign_prompt_are_drawn_without_damage(several, tmp_path):
    several.run(name="bare")
    page = causal_assets.report("bare", tmp_path, workspace=several.workspace).read_text()
    assert "Damage was not measured" in page and len(list(tmp_path.glob("figures/*.png"))) == 2
    ranking = csv.DictReader((tmp_path / "tables" / "ranking-bare-layers-span-1.csv").read_text().splitlines())
    assert not any(row["value"] for row in ranking if row["column"] == "Damage")
