"""`secondpass schemas`: the contract, for programs in other languages and for editors."""

from pathlib import Path
from typing import Annotated

import typer


def schemas(folder: Annotated[Path, typer.Argument(help="Where to write them.")]) -> None:
    """Write JSON Schemas of the messages and the policy, and an AsyncAPI document.

    Example: secondpass schemas docs/schemas
    """
    from secondpass.ops.specs.documents import documents
    from secondpass.schemas import wire

    folder.mkdir(parents=True, exist_ok=True)
    for name, document in documents().items():
        (folder / name).write_bytes(wire.indented(document))
        print(folder / name)
