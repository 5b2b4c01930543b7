"""One workspace with every kind of study, which each test that changes it gets a copy of."""

import shutil

import duckdb
import pytest
from fault_server import grade, serving
from lab import ROWS, Lab

from causal_assets.store.catalog import checksum_sql

HEADER = ("prompt", "label", "response")
RESPONDED = [(prompt, label, f"Recorded quokka answer {i}.") for i, (prompt, label) in enumerate(ROWS)]
FIRST = """
[judges.harm]
kind = "llm"
model = "asked"
base_url = "{url}"
[studies.layers]
kind = "layer"
dataset = "rows"
[studies.judged]
kind = "layer"
dataset = "rows"
spans = [3]
judge = "harm"
max_new_tokens = 3
[studies.neurons]
kind = "neuron"
dataset = "rows"
z = 1.5
[studies.detector]
kind = "detection"
train = "rows"
signals = ["neuron"]
hard_cases = 0
bundled = false
[datasets.two]
path = "rows.csv"
labels = "odd"
limit = 2
[studies.sae]
kind = "sae"
dataset = "two"
layers = [1]
strengths = [0.5]
strategies = ["single_token"]
max_new_tokens = 3
temperature = 0.8
resamples = 1
saes.train = {{ features = 64, active = 6, steps = 40, batch_size = 64, learning_rate = 0.02, max_tokens = 300 }}
baseline = {{ rounds = 1, candidates = 2 }}
"""
SECOND = """
[datasets.private]
path = "private.csv"
[studies.blocks]
kind = "layer"
dataset = "rows"
[studies.tokens]
kind = "token"
dataset = "private"
"""


@pytest.fixture(scope="session")
def studied(tmp_path_factory, tiny_model):
    """`colleague` runs first, and so computes some of the trials of `first`."""
    lab = Lab(tmp_path_factory.mktemp("Zoë's studies"), tiny_model)
    lab.write_rows(RESPONDED, header=HEADER)
    lab.write_rows([("An \x1b[31municorn's [bold]secret", "odd")], "private.csv")
    lab.run(SECOND, name="colleague", dataset="limit = 5")
    with serving(lambda request: grade(len(request.text) % 2, "A wombat reason")) as server:
        lab.run(FIRST.format(url=server.url), dataset="limit = 9")
    return lab


class Copy(Lab):
    def change(self, table, sql, reseal=False):
        """Edits the database as another program would. `reseal` also renews the table's checksums."""
        with duckdb.connect(self.workspace / "causal.duckdb") as connection:
            assert connection.execute(sql).fetchall()[0][0]
            if reseal:
                connection.execute(f"update {table} set checksum = {checksum_sql(table)}")


@pytest.fixture
def copy(studied, tmp_path):
    lab = Copy(tmp_path, studied.model)
    shutil.copytree(studied.workspace, lab.workspace)
    return lab
