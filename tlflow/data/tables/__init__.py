"""Tables: CSV, TSV, Parquet and JSON Lines, read through DuckDB."""
