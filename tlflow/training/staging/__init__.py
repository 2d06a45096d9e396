"""The graphs of initialisation, training and inference. Only a miss in the compile cache imports this package."""
