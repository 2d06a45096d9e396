"""Installed as `tlflow.configs`, for `tlflow init`."""
