"""The top-level command, and the one place where errors become exit codes."""

import importlib
import io
import os
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn

from promptkit.cli import hook, output
from promptkit.errors import CheckFailed, PromptkitError

if TYPE_CHECKING:
    import typer

# The modules of this package, with their commands. Only the one that is asked for is imported
# and built.
_COMMANDS = {
    "start": ("init", "list", "schema", "builtins"),
    "assemble": ("assemble",),
    "adopt": ("adopt", "absorb"),
    "editing": ("split", "mv", "recover", "variant", "pack"),
    "pin": ("pin",),
    "evals.prove": ("prove",),
    "review": ("diff", "stats", "lint"),
}
_EVAL_COMMANDS = {
    "evals.run": ("run",),
    "evals.validate": ("validate",),
    "evals.results": ("show", "import", "report"),
    "evals.generate": ("generate",),
    "evals.experiments": ("compare", "ablate"),
}


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run a command, and exit 0 if all is well, 1 if a check failed, 2 if it could not run."""
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    invocation = output.Invocation()
    try:
        if plain := hook.plain_verify(arguments):
            invocation.root, staged, against = plain
            sys.exit(hook.verify(invocation.root, staged=staged, against=against))
        _build(arguments)(arguments, prog_name="promptkit", obj=invocation)
    except PromptkitError as error:
        output.report(error.problems, invocation.root)
        if invocation.json:
            output.show_json({"ok": False, "problems": error.problems})
        sys.exit(1 if isinstance(error, CheckFailed) else 2)
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        # Without this, Python would fail again when it flushes the stream on its way out.
        sys.stdout = io.StringIO()
        sys.exit(1)
    sys.exit(0)


def _build(arguments: list[str]) -> "typer.Typer":
    from promptkit.cli.options import new_app, new_group, top_level

    if "_PROMPTKIT_COMPLETE" in os.environ:
        # A shell passes the line that it completes in a variable, not as arguments.
        line = os.environ.get("COMP_WORDS") or os.environ.get("_TYPER_COMPLETE_ARGS", "")
        arguments = line.split()[1:]
    app = new_app(completion=True)
    app.callback()(top_level)
    pairs = zip(["", *arguments], arguments, strict=False)
    words = (word for last, word in pairs if last != "--root" and not word.startswith("--root"))
    command, subcommand = next(words, ""), next(words, "")
    if command != "eval":
        _add(app, _COMMANDS, command)
    if not any(command in commands for commands in _COMMANDS.values()):
        evals = new_group(app, "eval", "Test how a prompt makes an agent behave.")
        if command == "eval":
            _add(evals, _EVAL_COMMANDS, subcommand)
    return app


def _add(app: "typer.Typer", modules: Mapping[str, Sequence[str]], asked: str) -> None:
    for module in [name for name, commands in modules.items() if asked in commands] or modules:
        app.add_typer(importlib.import_module(f"promptkit.cli.{module}").app)
