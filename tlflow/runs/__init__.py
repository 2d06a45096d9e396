"""Run folders: checkpoints, the log, resuming and comparing."""
