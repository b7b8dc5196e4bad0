"""What promptkit adds to Jinja2: to each render, and to a process that loads and renders once."""

import tempfile
import timeit

import jinja2
import jinja2.sandbox

import promptkit

from measure import PROMPTKIT, PYTHON, judge, prose, race, run, write

TOOLS = """
{% for tool in tools %}
{% include 'tool.md' %}
{% endfor %}
{% if instructions %}{{ instructions }}{% endif %}
"""
SOURCES = {
    "small": "You help {{ user }}.{% if instructions %} {{ instructions }}{% endif %}",
    "agent": "".join(prose(1500, number) for number in range(10)) + TOOLS,
}
VALUES = {
    "user": "a customer",
    "instructions": "Be brief.",
    "tools": [{"name": f"tool{number}", "about": "Does one thing."} for number in range(10)],
}
PROGRAMS = {
    "promptkit": "import promptkit\ntemplate = promptkit.load('agent')",
    "Jinja2": """
import jinja2
loader = jinja2.FileSystemLoader('fragments')
template = jinja2.Environment(loader=loader).get_template('agent.md')
""",
}


def render_ratio(name, folder):
    """The best of 15 turns each."""
    loader = jinja2.FileSystemLoader(f"{folder}/fragments")
    sandbox = jinja2.sandbox.SandboxedEnvironment(loader=loader, auto_reload=False)
    templates = promptkit.load(name, root=folder), sandbox.get_template(f"{name}.md")
    assert len({template.render(**VALUES) for template in templates}) == 1
    timers = [timeit.Timer(lambda t=template: t.render(**VALUES)) for template in templates]
    turns = [[timer.timeit(1000) for timer in timers] for _ in range(15)]
    ours, theirs = map(min, zip(*turns, strict=True))
    print(f"render of {name}: {ours * 1000:.1f} µs, and {theirs * 1000:.1f} µs in Jinja2's sandbox")
    return ours / theirs


with tempfile.TemporaryDirectory() as folder:
    write(folder, {"fragments/tool.md": "- {{ tool.name }}: {{ tool.about }}\n"})
    for name, source in SOURCES.items():
        profile = f"jinja: true\nfragments: [{name}]"
        write(folder, {f"fragments/{name}.md": source, f"profiles/{name}.yaml": profile})
    run([PROMPTKIT, "pin", "update"], folder)
    ratios = {name: render_ratio(name, folder) for name in SOURCES}
    check = f"\nassert 'tool9' in template.render(**{VALUES})"
    commands = {name: [PYTHON, "-c", code + check] for name, code in PROGRAMS.items()}
    seconds = {name: cost.cpu_seconds for name, cost in race(commands, folder, rounds=61).items()}

judge(
    *((f"render of {name} / sandboxed Jinja2", ratio, 1.2) for name, ratio in ratios.items()),
    ("load and render / Jinja2", seconds["promptkit"] / seconds["Jinja2"], 2),
)
