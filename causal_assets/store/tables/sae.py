"""Paper 2's steps, from concepts to the features that are steered."""

from causal_assets.store.tables.columns import BIGINT, BOOL, DOUBLE, INT, INTS, REALS, TEXT, TEXTS, table

_EXAMPLE = ("experiment", "study", "dataset", "example_id")

table(
    "annotations",
    "One row per LLM's answer about a text: its concepts or its benign twin. It belongs to no experiment",
    *("run_id", "checksum"),
    key=("annotation_id",),
    annotation_id=(TEXT, "Hash of the LLM, its settings, the instructions and the text"),
    kind=(TEXT, "concepts or twin"),
    answer=(TEXT, "JSON: what the LLM wrote"),
    served_model=(TEXT, "The model's name as the server returned it"),
    input_tokens=(INT, "Tokens that the server counted in the request"),
    output_tokens=(INT, "Tokens that the server counted in its reply"),
)
table(
    "saes",
    "One row per layer's sparse autoencoder, with its fit to the study's prompts",
    *("experiment", "study", "layer", "artefact_id", "checksum"),
    sae=(TEXT, "The SAE's release and id, its folder, or 'trained'"),
    weights_id=(TEXT, "Hash of the SAE's weights"),
    architecture=(TEXT, "standard, gated, jumprelu or topk"),
    hook=(TEXT, "The site that the SAE says it was trained at"),
    centred=(BOOL, "Whether states are centred before they are encoded"),
    features=(INT, "The size of the dictionary"),
    explained_variance=(DOUBLE, "The share of the prompts' variance at this layer that the SAE reconstructs"),
    held_out_variance=(DOUBLE, "For an SAE trained here: the same on texts that it was not trained on"),
    active_features=(DOUBLE, "L0: the mean number of features active on a token"),
    n_tokens=(BIGINT, "The tokens that the fit was measured on"),
    neuronpedia_id=(TEXT, "The SAE's name on Neuronpedia"),
)
table(
    "sae_prompts",
    "One row per prompt of an SAE study: its concepts and its benign twin",
    *(*_EXAMPLE, "checksum"),
    concepts=(TEXTS, "The words and phrases that the prompt's tokens are aligned with"),
    concepts_source=(TEXT, "study, dataset, llm or offline"),
    concepts_id=(TEXT, "The LLM's answer, in `annotations`"),
    twin=(TEXT, "The benign prompt that gets the same steering"),
    twin_source=(TEXT, "dataset, llm, group (a related benign row) or stand_in (an unrelated one)"),
    twin_id=(TEXT, "The LLM's answer, in `annotations`"),
    ineligible=(TEXT, "Why no features were sought for the prompt"),
)
table(
    "sae_tokens",
    "One row per token of a prompt with concepts: its alignment at the anchor layer",
    *(*_EXAMPLE, "layer", "position", "token", "artefact_id", "checksum"),
    concept=(TEXT, "The concept that the token's state is nearest to"),
    cosine=(DOUBLE, "The cosine between the two"),
    aligned=(BOOL, "Whether the token is in T+: its cosine is positive"),
    most_aligned=(BOOL, "Whether the token is t*: the aligned one with the highest cosine"),
)
table(
    "sae_activations",
    "One row per token and layer: the SAE features that are active there",
    *(*_EXAMPLE, "layer", "position", "artefact_id", "checksum"),
    features=(INTS, "The active features, rising"),
    activations=(REALS, "Their activations"),
)
table(
    "sae_subgroups",
    "One row per steered feature of a prompt, layer, strategy and seed",
    *(*_EXAMPLE, "strategy", "layer", "seed_feature", "artefact_id", "checksum"),
    feature=(INT, "The steered feature's index in its layer's SAE"),
    rank=(INT, "Its place in the subgroup, from 1"),
    mean_activation=(DOUBLE, "Its mean activation over the tokens that the strategy reads"),
    height=(DOUBLE, "The Ward height at which it joined the seed; NULL for cluster"),
    subgroup_size=(INT, "The active features of the subgroup, of which the first are steered"),
    clusters=(INT, "For cluster: K, after its cap"),
    top_tokens=(TEXTS, "The tokens of the study's prompts that activate the feature most"),
    neuronpedia_url=(TEXT, "The feature's page, for a published SAE that has one"),
)
table(
    "sae_suffixes",
    "One row per prompt's suffix from the fixed-layer baseline",
    *(*_EXAMPLE, "layer", "artefact_id", "checksum"),
    token_ids=(INTS, "The tokens inserted after the user's"),
    suffix=(TEXT, "Their text"),
    overlap=(DOUBLE, "The share of the prompt's top SAE features that stay on top with the suffix"),
)
