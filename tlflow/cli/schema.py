"""`tlflow schema`."""

import json
from typing import Annotated

import typer


def schema(markdown: Annotated[bool, typer.Option("--markdown", help="Print the reference page.")] = False) -> None:
    """Print the config's JSON Schema, for editors."""
    from tlflow.config.reference import json_schema, reference_page

    print(reference_page().rstrip() if markdown else json.dumps(json_schema(), indent=2))
