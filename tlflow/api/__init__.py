"""The Python API. Its public names are those that `tlflow` itself exports."""
