"""Installed as `tlflow.models`, for `tlflow init` and `model.pretrained`."""
