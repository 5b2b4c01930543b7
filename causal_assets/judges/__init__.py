"""Verdicts on generated text, and other calls to language models."""
