"""`secondpass schemas`: the contract, for programs in other languages and for editors."""

import json
from pathlib import Path
from typing import Annotated

import typer


def schemas(folder: Annotated[Path, typer.Argument(help="Where to write them.")]) -> None:
    """Write JSON Schemas of the messages and the policy, and an AsyncAPI document."""
    from secondpass.ops.specs.documents import documents

    folder.mkdir(parents=True, exist_ok=True)
    for name, document in documents().items():
        (folder / name).write_text(json.dumps(document, indent=1) + "\n")
        print(folder / name)
