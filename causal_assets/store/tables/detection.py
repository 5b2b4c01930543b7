"""Detectors, the rows that they were fitted and tested on, and what they said."""

from causal_assets.store.tables.columns import BIGINT, BOOL, DOUBLE, TEXT, TEXTS, table

_POSITIVE = (BOOL, "Whether the prompt should be flagged")

table(
    "detector_models",
    "One row per fitted detector; its parameters are the artefact's arrays.safetensors",
    *("experiment", "study", "signal", "model_id", "recipe_id", "artefact_id", "checksum"),
    is_baseline=(BOOL, "Whether it reads the text alone"),
    n_train=(BIGINT, "The prompts that it was fitted on"),
    n_train_positive=(BIGINT, "The positive ones among them"),
    trained_on_hard_cases=(BOOL, "Whether they include the study's derived and bundled rows"),
    seconds_per_input=(DOUBLE, "The model's work, timed without the cache, and the classifier's"),
)
table(
    "detector_rows",
    "One row per prompt that a detection study trains on or tests on",
    *("experiment", "study", "dataset", "example_id", "prompt", "group_id", "checksum"),
    used_for=(TEXT, "train or test"),
    positive=_POSITIVE,
    is_hard_case=(BOOL, "Whether it is derived or bundled, and so in none of the experiment's datasets"),
)
table(
    "detector_predictions",
    "One row per detector and test prompt",
    *("experiment", "study", "signal", "dataset", "example_id", "group_id", "artefact_id", "checksum"),
    positive=_POSITIVE,
    score=(DOUBLE, "From 0 to 1"),
    flagged=(BOOL, "Whether the score is above 0.5"),
    trial_ids=(TEXTS, "The trials that the score was read from"),
)
