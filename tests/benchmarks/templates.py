"""Real templates, adopted by command, against the Jinja set-up of the projects that they are from.

    python tests/benchmarks/templates.py LIST CHECKOUTS

LIST is a table with the columns repo, path, sha256 and options. CHECKOUTS is a folder with each
of those repositories, smolagents and mini-swe-agent, under their own names. It is not changed.
"""

import csv
import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import jinja2
import yaml
from jinja2.sandbox import SandboxedEnvironment

import promptkit

from measure import PROMPTKIT

FLAGS = ("trim_blocks", "lstrip_blocks", "keep_trailing_newline")
IN_YAML = {
    "smolagents": "src/smolagents/prompts/*.yaml",
    "mini-swe-agent": "src/minisweagent/config/**/*.yaml",
}
# For each set of values, the chance that a condition holds and that a list has items.
CHANCES = (1, 0, 0.5, 0.5, 0.8)
COLUMNS = ("prompts", "varied", "rendered", "equal", "both raised", "one raised")


class Value(str):
    """Text that also has every attribute, item and method, each of them another such value."""

    def __new__(cls, path, number):
        value = super().__new__(cls, f"<{path} {number}: é & {{{{ x }}}}\n  and more>")
        value._path, value._number = path, number
        return value

    def _holds(self, question=""):
        return random.Random(f"{self}{question}").random() < CHANCES[self._number]

    def __getattr__(self, name):
        # Jinja asks for these to learn how to call and to print a value.
        if name.startswith(("_", "jinja_")) or name in ("unsafe_callable", "alters_data"):
            raise AttributeError(name)
        return self[name]

    def __getitem__(self, key):
        return Value(f"{self._path}.{key}", self._number)

    @property
    def title(self):
        return self["title"]

    def __call__(self, *_, **__):
        return self["call"]

    def __bool__(self):
        return self._holds()

    def __len__(self):
        """One set has long values, which some templates shorten."""
        return self._holds() * (20_000 if self._number == len(CHANCES) - 1 else 2)

    def __iter__(self):
        return (self[index] for index in range(2 * self._holds()))

    def __eq__(self, other):
        return self._holds(other)

    def __add__(self, other):
        return str.__add__(self, other) if isinstance(other, str) else self["sum"]

    def __sub__(self, other):
        return self._number

    __truediv__ = __floordiv__ = __sub__
    __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __contains__ = __eq__
    __hash__ = str.__hash__

    def items(self):
        return [(value["key"], value) for value in self]


def adopt(checkout, *arguments):
    command = [PROMPTKIT, "adopt", *arguments, "--jinja", "--json"]
    done = subprocess.run(command, cwd=checkout, stdout=subprocess.PIPE, check=True)
    return {prompt["source"]: prompt["name"] for prompt in json.loads(done.stdout)["prompts"]}


def files(checkout, rows):
    """The name of each listed file's prompt, and the template that its project makes of it."""
    facts = rows[0]["options"]
    folder = os.path.commonpath([Path(row["path"]).parent for row in rows])
    flags = [flag for flag in FLAGS if flag in facts]
    is_strict, strips = "StrictUndefined" in facts, "source stripped" in facts
    options = [*flags, f"strict={is_strict}", f"strip_source={strips}"]
    names = adopt(checkout, folder, *(f"--jinja-option={option}" for option in options))
    environment = (SandboxedEnvironment if "Sandboxed" in facts else jinja2.Environment)(
        loader=jinja2.FileSystemLoader(checkout / folder),
        undefined=jinja2.StrictUndefined if is_strict else jinja2.Undefined,
        **dict.fromkeys(flags, True),
    )
    for row in rows:
        file = checkout / row["path"]
        assert hashlib.sha256(file.read_bytes()).hexdigest() == row["sha256"], file
        if strips:
            template = environment.from_string(file.read_text("utf-8").strip())
        else:
            template = environment.get_template(file.relative_to(checkout / folder).as_posix())
        yield names[row["path"]], template


def strings(checkout, pattern):
    """As `files`, for the prompts in YAML files. Both projects use StrictUndefined."""

    def leaves(value, key):
        if isinstance(value, dict):
            for name, inner in value.items():
                yield from leaves(inner, [*key, name])
        elif isinstance(value, str) and ("prompts" in pattern or key[-1].endswith("_template")):
            yield ".".join(key), value

    for number, file in enumerate(sorted(checkout.glob(pattern))):
        for key, text in leaves(yaml.safe_load(file.read_text("utf-8")), []):
            name = f"{number}-{key.replace('.', '-')}"
            adopt(checkout, f"{file.relative_to(checkout)}:{key}", "--name", name)
            yield name, jinja2.Template(text, undefined=jinja2.StrictUndefined)


def rendered(template, values):
    try:
        return template.render(**values)
    except Exception as error:  # noqa: BLE001 - a template can raise anything
        return error


def compare(checkout, templates):
    counts = Counter()
    for name, template in templates:
        prompt, shapes = promptkit.load(name, root=checkout), set()
        for number in range(len(CHANCES)):
            values = {variable: Value(variable, number) for variable in prompt.variables}
            ours, theirs = rendered(prompt, values), rendered(template, values)
            raised = sum(isinstance(result, Exception) for result in (ours, theirs))
            counts[("rendered", "one raised", "both raised")[raised]] += 1
            counts["equal"] += ours == theirs
            if not raised:
                shapes.add(len(ours))
            if ours != theirs:
                print(f"  {checkout.name} {name}, set {number}: {ours!r:.80} and {theirs!r:.80}")
        counts.update(prompts=1, varied=len(shapes) > 1)
    return counts


if __name__ == "__main__":
    table, checkouts = map(Path, sys.argv[1:])
    listed = {}
    for row in csv.DictReader(table.read_text("utf-8").splitlines(), delimiter="\t"):
        listed.setdefault(row["repo"].partition("/")[2], []).append(row)
    results = {}
    for name in (*listed, *IN_YAML):
        with tempfile.TemporaryDirectory() as folder:
            copy = shutil.copytree(checkouts / name, Path(folder, name), symlinks=True)
            found = files(copy, listed[name]) if name in listed else strings(copy, IN_YAML[name])
            results[name] = compare(copy, found)
    total = results["all"] = sum(results.values(), Counter())
    print(" " * 20 + "".join(f"{column:>13}" for column in COLUMNS))
    for name, counts in results.items():
        print(f"{name:20}" + "".join(f"{counts[column]:13}" for column in COLUMNS))
    print(f"Each prompt got {len(CHANCES)} sets of values. One that varied took several paths.")
    sys.exit(total["equal"] != total["rendered"] or total["one raised"] > 0)
