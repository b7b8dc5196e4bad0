"""What a program can see of promptkit, as a set of facts: names, arguments, flags and keys.

Everything is reached as a user reaches it, by a public import or the command line, so this
module runs on any version. Run as a script, it writes the facts of the installed promptkit:

    PYTHONPATH=tests python tests/release/surface.py FOLDER [KIND]...
"""

import contextlib
import importlib
import inspect
import json
import re
import shutil
import sys
import tempfile
import typing
from collections.abc import Mapping
from pathlib import Path

import promptkit

from support import CHECKOUT, Folder

PROJECT = CHECKOUT / "tests/fixtures/released"
MODULES = ("promptkit", "promptkit.authoring", "promptkit.evals", "promptkit.evals.report")
SCRIPT = "script/evals/script.yaml"
QUICK = f"--suite quick --model {SCRIPT}"
GIVEN = []
"""What a custom rule was called with."""


def released_project(path):
    return Folder(shutil.copytree(PROJECT, path))


def names(_):
    """Each exported name, and how it is called."""
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            label, value = f"{module.__name__}.{name}", getattr(module, name)
            yield label
            if inspect.isfunction(value) or name == "Finding":
                yield from _arguments(label, value)
            elif issubclass(value, Exception):
                public = (promptkit.PromptkitError, LookupError, Exception)
                yield from (f"{label}: {b.__name__}" for b in public if issubclass(value, b))
            elif name != "Report":
                for method, function in inspect.getmembers(value, inspect.isroutine):
                    if not method.startswith("_"):
                        yield from _arguments(f"{label}.{method}", function)


def _arguments(label, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    single = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    yield f"{label}() needs {[p.name for p in single if p.default is p.empty]}"
    for position, p in enumerate(parameters, 1):
        if p.kind is p.VAR_KEYWORD and typing.get_origin(p.annotation) is typing.Unpack:
            keys = typing.get_args(p.annotation)[0].__annotations__
            yield from (f"{label}() takes {key}=" for key in keys)
        elif p not in single:
            yield f"{label}() takes any {p.kind.description}"
        if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD):
            yield f"{label}() takes {p.name} at position {position}"
        if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD):
            yield f"{label}() takes {p.name}="
        if p.default is not p.empty:
            yield f"{label}() has {p.name}={p.default!r} by default"


def commands(folder, *path):
    """Each command with its flags and arguments, read from `--help`."""
    label, text = " ".join(("promptkit", *path)), folder.ok(*path, "--help").out
    yield label
    usage = text.partition("\n\n")[0].partition(label)[2].split()
    arguments = [word for word in usage if word not in ("[OPTIONS]", "COMMAND", "[ARGS]...")]
    yield f"{label} needs {sum(not word.startswith('[') for word in arguments)} arguments"
    for position, word in enumerate(arguments, 1):
        yield f"{label} takes argument {position}" + " and more" * ("..." in word)
    for spelling, about in re.findall(r"^  (-.*?)(?:  |$)(.*(?:\n   .*)*)", text, re.MULTILINE):
        words = spelling.replace(",", "").split()
        values = [word for word in words if not word.startswith("-")]
        for flag in (word for word in words if word.startswith("-")):
            yield f"{label} {flag} takes {len(values)} values"
            if "|" in spelling:
                yield from (f"{label} {flag} {one}" for one in values[0].strip("<>[]").split("|"))
            for default in re.findall(r"\[default:\s+([^];]+)", about):
                yield f"{label} {flag} is {default} by default"
    for name in re.findall(r"^  (\S+)", text.partition("\nCommands:\n")[2], re.MULTILINE):
        yield from commands(folder, *path, name)


def _parts(label, value, depth=0):
    """The path of each key and attribute that can be reached from `value`."""
    yield label
    if depth > 12 or inspect.isroutine(value):
        return
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _parts(f"{label}[{key!r}]", item, depth + 1)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _parts(f"{label}[]", item, depth + 1)
    if type(value).__module__.startswith("promptkit"):
        for name in set(dir(value)) - set(dir(tuple)) - set(dir(Exception)):
            # The methods of nested values are not part of the promise.
            is_method = inspect.isroutine(getattr(type(value), name, None))
            if not name.startswith("_") and not (is_method and depth):
                yield from _parts(f"{label}.{name}", getattr(value, name), depth + 1)


def _change(folder):
    """Edit a fragment, a setting, an export and the set of prompts."""
    folder.replace("fragments/header.md", "0.2", "0.3")
    folder.append("fragments/core.md", "Be brief.\n").append("out/main.py", "# Edited.\n")
    folder.write({"profiles/new.yaml": "fragments: [core]\n", "fragments/spare.md": "Spare.\n"})


def _add_inputs(folder):
    agent = "---\nmode: primary\n---\n# One\n\n" + "First. " * 60 + "\n\n# Two\n\n" + "Next. " * 60
    tools = '[{"name": "look", "description": "Look.", "input_schema": {"type": "object"}}]'
    folder.write({"agent.md": agent, "agent-gpt.md": f"{agent}\nMore.\n", "tools.json": tools})
    folder.commit()


def json_keys(folder):
    """The exit code of each command that reports, and the keys that it prints."""

    def observe(*lines, when=""):
        for line in lines:
            result = folder.cli(*line.split(), "--json")
            label = line.replace(QUICK, "...") + when
            yield f"{label}: exits {result.code}"
            yield from _parts(f"{label}: json", result.json)

    _add_inputs(folder)
    trials = folder.ok("eval", "show", "--json").json["trials"]
    wrote, failed = (
        next(trial["id"] for trial in trials if trial["test"] == f"quick/{name}.yaml")
        for name in ("writes", "delegates")
    )
    yield from observe(
        *("eval show", f"eval show {wrote}", f"eval show {failed}", f"eval show {wrote} {failed}"),
        *("eval report", "eval validate", "eval import session.jsonl --rules all --as-test"),
        *(f"eval run {QUICK}", f"eval run {QUICK} --dry-run", "eval run --suite nothing"),
        *(f"eval compare main main@small {QUICK} {how}" for how in ("--reuse", "--dry-run")),
        *(f"eval ablate {QUICK} --margin 0.9 {how}" for how in ("--reuse", "--dry-run")),
        *(f"eval generate --model {SCRIPT} --repo evals/workspace", "builtins list"),
        *("list", "stats", "stats main --tools tools.json", "variant list", "variant validate"),
        *("pin verify", "pin verify --evidence", "diff --between main helper"),
        "adopt agent.md agent-gpt.md --name agent --dry-run",
    )
    for name in ("latest.json", "main/default-results.json"):
        yield from _parts(name, json.loads(folder.read(f"evals/results/{name}")))
    _change(folder)
    changed = ("pin verify", "diff --exit-code", "lint --strict", "pin update --force")
    yield from observe(*changed, when=", after a change")


def attributes(folder):
    """The attributes of what each function returns or raises, and of what a rule is given."""
    authoring, evals, report = map(importlib.import_module, MODULES[1:])
    quick = {"suite": "quick", "model": SCRIPT}
    _add_inputs(folder)
    with contextlib.chdir(folder.path):
        project = promptkit.Project.open()
        results = {
            "read_report()": report.read_report(Path()),
            "load()": promptkit.load(variant="small"),
            "Project.open()": project,
            "discover().get()": promptkit.BuiltinPromptRegistry.discover().get("navigation"),
            "run()": evals.run(**quick, reuse=True),
            "compare()": evals.compare("main", "main@small", **quick, reuse=True),
            "ablate()": evals.ablate(**quick, margin=0.9, reuse=True),
            "compare_outcomes()": evals.compare_outcomes({"a": [True]}, {"a": [False]}),
            "generate()": evals.generate(model=SCRIPT, repo="evals/workspace"),
            "Finding()": evals.Finding("Wrong."),
            "adopt()": authoring.adopt("agent.md", "agent-gpt.md", name="agent", dry_run=True),
            "stats()": authoring.stats("main", tools="tools.json"),
            "diff_between()": authoring.diff_between("main", "helper"),
        }
        given = _given_to_a_rule(folder, evals, quick)
        _change(folder)
        results |= {"diff()": authoring.diff(), "lint()": authoring.lint()}
        results["verify()"] = project.verify()
        for name in ("main", "nothing"):
            try:
                promptkit.load(name)
            except promptkit.PromptkitError as error:
                results[type(error).__name__] = error
        results["update_pins()"] = project.update_pins(force=True)
        for label, value in (*results.items(), *given):
            yield from _parts(label, value)


def _given_to_a_rule(folder, evals, options):
    rule = (
        f"\n\ndef rule_spy(case, transcript):\n    import sys\n"
        f"    sys.modules[{__name__!r}].GIVEN += [('case', case), ('transcript', transcript)]\n"
        "    return []\n"
    )
    folder.append("evals/house_rules.py", rule)
    GIVEN.clear()
    evals.run(**options, rules=["spy"], reuse=True)
    return list(GIVEN)


def lint_codes(folder):
    """The code and severity of each finding, in a project that has every mistake."""
    variant = "---\nmodel_family: twin\nlast_tested: soon\n---\nWhole.\n"
    paragraph = "This paragraph is long enough to count as a repeat.\n\n"
    folder.write(
        {
            "fragments/bad/1.md": "\ufeff{{ early }}\r\n<<<<<<< HEAD\n\u202e \u200b\n\n\n",
            "fragments/bad/2.md": paragraph * 50 + "No newline",
            "fragments/bad/3.md": " ",
            "fragments/spare.md": "Spare.\n",
            "profiles/bad.yaml": "fragments: [bad, core]\nrequire: [core]\nvariables: [early, no]",
            "profiles/bad/one.md": variant,
            "profiles/bad/two.md": variant,
        }
    )
    (folder / "fragments/.gitattributes").unlink()
    folder.commit()
    findings = [*promptkit.authoring.lint(root=folder.path)]
    folder.write({"profiles/broken.yaml": "fragments: [nothing]\n"})
    findings += promptkit.authoring.lint(root=folder.path)
    return (f"{finding.code}: {finding.severity}" for finding in findings)


OBSERVERS = {f.__name__: f for f in (names, commands, json_keys, attributes, lint_codes)}

if __name__ == "__main__":
    for kind in sys.argv[2:] or OBSERVERS:
        with tempfile.TemporaryDirectory() as scratch:
            facts = sorted(set(OBSERVERS[kind](released_project(Path(scratch, "shop")))))
        Folder(sys.argv[1]).write({f"{kind}.txt": "".join(f"{fact}\n" for fact in facts)})
