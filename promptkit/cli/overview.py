"""`promptkit list`."""

from promptkit.authoring.review.overview import Entry, overview
from promptkit.cli import output
from promptkit.cli.options import JsonOption, RootOption, new_app
from promptkit.compose.prompt import DEFAULT_VARIANT
from promptkit.errors import plural

app = new_app()


@app.command("list")
def list_prompts(root: RootOption = None, json: JsonOption = False) -> None:
    """List the prompts, with their sizes and pins."""
    entries = overview(root=root)
    if json:
        output.show_json({"prompts": entries})
    elif entries:
        output.show_table(
            ("PROMPT", ">BYTES", "SHA256", "PIN", "DESCRIPTION"),
            ((e.name, e.size, e.sha256[:12], e.pin, _describe(e)) for e in entries),
        )
        if count := sum(entry.pin != "pinned" for entry in entries):
            message = f"Not pinned as they stand: {count:,} of {plural(len(entries), 'prompt')}."
            output.say(f"{message} See why with `promptkit pin verify`.", root)
    else:
        output.say(output.NO_PROFILES)


def _describe(entry: Entry) -> str:
    if entry.variant != DEFAULT_VARIANT:
        return f"For {entry.model_family} models" + (f" ({entry.status})" if entry.status else "")
    mark = "(default)" if entry.default else f"(opt-in: {entry.opt_in})" if entry.opt_in else ""
    return f"{entry.description} {mark}".strip()
