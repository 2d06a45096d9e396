"""The evaluator for `tlflow run`, which records tensor work and runs it as compiled code when it is needed."""
