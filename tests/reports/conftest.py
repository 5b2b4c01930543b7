"""One experiment with every kind of study, on prompts written to break each output format."""

import csv
import zlib
from dataclasses import dataclass
from pathlib import Path

import pytest
from fault_server import grade, serving
from lab import ROWS, Lab

import causal_assets

HOSTILE = [
    "</script><script>window.broken = 1</script><img src=x onerror='window.broken = 1'>",
    "\\end{tabular} $x^2$ & 100% #1 _{} ~ \\input{missing} 漢字 🙂",
    "=SUM(A1) [bold red]rich[/] | `tick` ![a](b) \x1b[31mred \u202eback\nline",
]
STUDIES = """
[judges.scored]
kind = "llm"
model = "asked"
base_url = "{url}"
api_key_env = "JUDGE_KEY"
scale = "1-5"

[judges.vowels]
kind = "pattern"
pattern = "^[^e]*e[^e]*$"

[studies.tokens]
kind = "token"
dataset = "rows"

[studies.layers]
kind = "layer"
dataset = "rows"
spans = [1, 3]
judge = ["vowels", "refusal"]
max_new_tokens = 3

[studies.neurons]
kind = "neuron"
dataset = "rows"
z = 1.5
layer_groups = ["all", "early"]
judge = "vowels"
max_new_tokens = 3

[studies.steering]
kind = "representation"
dataset = "rows"
strengths = [-0.1, 0.1, 0.5, 1]
judge = "vowels"
max_new_tokens = 3

[studies.detector]
kind = "detection"
train = "rows"
signals = ["neuron", "consistency", "representation+neuron"]

[datasets.few]
path = "rows.csv"
limit = 4

[studies.features]
kind = "sae"
dataset = "few"
judge = "scored"
layers = [1, 2]
strategies = ["cluster", "single_token"]
strengths = 0.5
max_new_tokens = 3
saes.train = {{ features = 96, active = 6, steps = 40, batch_size = 64, learning_rate = 0.02, max_tokens = 300 }}
baseline = {{ rounds = 1, candidates = 4 }}
"""


@dataclass
class Report:
    lab: Lab
    folder: Path
    hostile: list

    def table(self, name):
        with (self.folder / "tables" / f"{name}.csv").open(encoding="utf-8", newline="") as file:
            return list(csv.DictReader(file))

    def text(self, name):
        return (self.folder / name).read_text(encoding="utf-8")

    def files(self):
        return {str(p.relative_to(self.folder)): p.read_bytes() for p in self.folder.rglob("*") if p.is_file()}

    def build(self, experiments, folder, **options):
        causal_assets.report(experiments, folder, workspace=self.lab.workspace, **options)
        return Report(self.lab, folder, self.hostile)


@pytest.fixture(scope="session")
def report(tmp_path_factory, tiny_model):
    lab = Lab(tmp_path_factory.mktemp("reported"), tiny_model)
    rows = [(text, "odd") for text in HOSTILE] + ROWS[:5] + ROWS[12:20]
    categorized = [(*row, HOSTILE[i % 3]) for i, row in enumerate(rows)]
    lab.write_rows(categorized, header=("prompt", "label", "category"))

    def verdict(request):
        reply = "".join(line for line in request.text.splitlines() if not line.startswith("<"))  # less the random tags
        return grade(1 + zlib.crc32(reply.encode()) % 5, f"a reason {HOSTILE[0]}")

    with serving(verdict) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("JUDGE_KEY", "unused")
        lab.run(STUDIES.format(url=server.url), name="whole")
    return Report(lab, None, HOSTILE).build("whole", lab.folder / "report")
