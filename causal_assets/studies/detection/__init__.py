"""Detectors of misbehaviour: fitted on training groups, tested beside text-only baselines, and kept for use."""
