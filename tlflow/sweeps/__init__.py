"""Searching for settings. Each trial is an ordinary run in the sweep's folder; `sweep.py` is the place to start."""
