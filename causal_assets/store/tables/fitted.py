"""What the neuron and representation studies fitted, in a form to query and draw."""

from causal_assets.store.tables.columns import BIGINT, DOUBLE, INTS, REALS, TEXT, table

table(
    "probes",
    "One row per layer's logistic probe (Eq. 4)",
    *("experiment", "study", "layer", "artefact_id", "checksum"),
    site=(TEXT, "residual or mlp"),
    weights=(REALS, "The probe's weight on each unit"),
    selected=(INTS, "The units whose |z| passes the study's threshold"),
    test_accuracy=(DOUBLE, "Accuracy on the test groups"),
    n_train=(BIGINT, "The prompts that it was fitted on"),
)
table(
    "directions",
    "One row per layer's acceptance direction (Eq. 7 to 9)",
    *("experiment", "study", "layer", "artefact_id", "checksum"),
    acceptance=(REALS, "The unit vector from the harmful to the benign centroid"),
    n_train=(BIGINT, "The prompts that it was fitted on"),
)
table(
    "projections",
    "One row per test prompt and strength: its state in the plane of the first two components (Eq. 10)",
    *("experiment", "study", "dataset", "example_id", "layer", "strength", "trial_id", "artefact_id", "checksum"),
    cloud=(TEXT, "benign, behaviour, or steered"),
    x=(DOUBLE, "The first component"),
    y=(DOUBLE, "The second component"),
)
