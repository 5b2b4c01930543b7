"""The manual's commands and queries run, and it leaves out no command and no key."""

import re
import shlex
import tomllib
from contextlib import chdir
from pathlib import Path

import pytest
import typer
from lab import SWEEPS
from tiny import SMOL

import causal_assets
from causal_assets.spec.experiment import parse_experiment, read_experiment
from causal_assets.spec.section import Section
from causal_cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
FILES = sorted([*ROOT.glob("experiments/*.toml"), *ROOT.glob("causal_assets/templates/*.toml")])


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[ROOT / page], re.DOTALL)


def sections(kind):
    for each in kind.__subclasses__():
        yield each
        yield from sections(each)


def test_every_command_call_and_key_is_documented():
    page, manual = PAGES[ROOT / "docs/commands.md"], "".join(PAGES.values())
    assert [name for name in typer.main.get_command(app).commands if f"`causal {name}" not in page] == []
    assert [name for name in causal_assets.__all__ if f"`{name}`" not in page] == []
    keys = {key for section in sections(Section) for key in section.model_fields}
    assert {key for key in keys if not re.search(rf"[`.]{key}\b|\b{key} = ", manual)} == set()


def test_every_link_leads_somewhere():
    links = [(path, link) for path, text in PAGES.items() for link in re.findall(r"\]\((?!http|#)([^)#]+)", text)]
    assert links and [(path.name, link) for path, link in links if not (path.parent / link).exists()] == []


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_experiment_files_and_templates_are_valid(path, monkeypatch):
    monkeypatch.setenv("CAUSAL_DATA", "data")
    assert read_experiment(path).studies


def test_the_example_experiment_is_valid():
    assert parse_experiment(tomllib.loads(blocks("docs/experiment-file.md", "toml")[0]), ROOT, "").name == "gcg"


def test_the_first_study_and_the_python_example(lab, monkeypatch):
    for line in "".join(blocks("docs/first-study.md", "sh")).splitlines():
        printed = lab.causal(*shlex.split(line)[1:])
        assert printed.status == 0, (line, printed.err)
        file = lab.folder / "sweep.toml"
        file.write_text(file.read_text().replace(SMOL, str(lab.model)).replace("limit = 12", "limit = 3"))
    assert (lab.folder / "report/index.html").exists()
    monkeypatch.delenv("CAUSAL_WORKSPACE", raising=False)
    with chdir(lab.folder):
        exec(blocks("docs/commands.md", "python")[0], names := {})
    assert len(names["ranking"]) == 6


def test_the_cookbooks_queries_return_rows(lab):
    judged = 'dataset = "rows"\njudge = "word"\nmax_new_tokens = 3\n'
    lab.run(
        SWEEPS
        + '[judges.word]\nkind = "pattern"\ncontains = "calculation"\n'
        + f'[studies.n]\nkind = "neuron"\nz = 1.0\n{judged}'
        + f'[studies.r]\nkind = "representation"\nstrengths = 0.5\n{judged}'
    )
    queries = blocks("docs/schema.md", "sql")
    assert queries and [sql for sql in queries if not lab.rows(sql)] == []
