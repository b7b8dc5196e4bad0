"""`promptkit schema`."""

from enum import StrEnum
from typing import Annotated

import typer

from promptkit.authoring.schemas import SCHEMAS
from promptkit.cli import output
from promptkit.cli.options import RootOption, new_app

app = new_app()


class Kind(StrEnum):
    """The kinds of file that users write."""

    PROFILE = "profile"
    VARIANT = "variant"
    TEST = "test"
    CONFIG = "config"


@app.command()
def schema(
    kind: Annotated[Kind, typer.Argument(help="`config` is eval.yaml.")], root: RootOption = None
) -> None:
    """Print the JSON Schema of a kind of file, for an editor."""
    output.show_json(SCHEMAS[kind])
