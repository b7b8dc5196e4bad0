"""What a checked `load` and `pin verify` add to a process. Needs the `benchmarks` extra.

Each program imports its library, gets the same 15 KB prompt, and asserts that it has it all.
With a folder as argument, the prompt is that project's default one instead of generated text.
"""

import sys
import tempfile

import promptkit

from measure import PROMPTKIT, PYTHON, SCRIPTS, judge, prose, race, run, write

PROGRAMS = {
    "promptkit": "import promptkit\ntext = promptkit.load('builder').text",
    "Jinja2": """
import jinja2
loader = jinja2.FileSystemLoader(['.', 'fragments'])
environment = jinja2.Environment(loader=loader, keep_trailing_newline=True)
text = environment.get_template('builder.j2').render()
""",
    "Prompty": """
import prompty
text = prompty.prepare(prompty.load('builder.prompty'), inputs={})[0].text
""",
    "Banks": "import banks\ntext = banks.Prompt(open('builder.txt').read()).text()",
    "dotpromptz": """
import asyncio, dotpromptz
from dotpromptz.typing import DataArgument
rendered = asyncio.run(dotpromptz.Dotprompt().render(open('builder.txt').read(), DataArgument()))
text = rendered.messages[0].content[0].text
""",
}


def linker_project(parts):
    """The same prompt for prompt-linker: one skeleton, with a slot for each part."""
    slots = "".join(f"{{{{ slot: {name} }}}}\n" for name in parts)
    files = {"Linker.yaml": "name: builder\n", "skeletons/builder/instructions.md": slots}
    for name, text in parts.items():
        head = f"---\ncontract: {name}\n"
        files[f"contracts/{name}/contract.md"] = (
            f"{head}class: run-local\ndefault: own\n---\nText.\n"
        )
        files[f"contracts/{name}/own.md"] = f"{head}impl: own\n---\n{text}"
    return {f"linker/{path}": text for path, text in files.items()}


if sys.argv[1:]:
    parts = [part.text for part in promptkit.load(root=sys.argv[1]).parts]
else:
    parts = [prose(1500, number) for number in range(10)]
names = [f"part{number}" for number in range(len(parts))]
whole = "".join(parts)

with tempfile.TemporaryDirectory() as folder:
    write(folder, {f"fragments/{name}.md": text for name, text in zip(names, parts, strict=True)})
    write(
        folder,
        {
            "profiles/builder.yaml": f"fragments: {names}",
            "builder.j2": "".join(f"{{% include '{name}.md' %}}" for name in names),
            "builder.txt": whole,
            "builder.prompty": f"---\nname: builder\n---\nsystem:\n{whole}",
        },
    )
    write(folder, linker_project(dict(zip(names, parts, strict=True))))
    run([PROMPTKIT, "pin", "update"], folder)
    check = f"\nassert len(text) > {len(whole) * 0.98}"
    commands = {name: [PYTHON, "-c", code + check] for name, code in PROGRAMS.items()}
    commands["promptkit pin verify"] = [PROMPTKIT, "pin", "verify"]
    commands["prompt-linker verify"] = [SCRIPTS / "prompt-linker", "verify", "linker"]
    seconds = {name: cost.cpu_seconds for name, cost in race(commands, folder, rounds=61).items()}

judge(
    ("load / Jinja2", seconds["promptkit"] / seconds["Jinja2"], 1.1),
    *(
        (f"load / {peer}", seconds["promptkit"] / seconds[peer], 0.5)
        for peer in ("Prompty", "Banks", "dotpromptz")
    ),
    (
        "pin verify / prompt-linker",
        seconds["promptkit pin verify"] / seconds["prompt-linker verify"],
        1,
    ),
)
