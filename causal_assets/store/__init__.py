"""The workspace: its database, its inbox of results and its artefacts."""
