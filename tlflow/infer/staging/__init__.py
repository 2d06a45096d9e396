"""The graphs of inference. Only a miss in the compile cache imports this package."""
