"""The CPU back end: vector loops, register tiles, the entry point, linking and loading."""
