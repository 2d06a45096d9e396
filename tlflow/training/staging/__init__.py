"""The graphs of initialisation, training and evaluation. Only a miss in the compile cache imports this package."""
