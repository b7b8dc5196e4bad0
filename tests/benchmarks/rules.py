"""How often the rules misjudge real conversations: `python tests/benchmarks/rules.py FOLDER`.

FOLDER holds each conversation of rules.tsv as BLOB.jsonl or BLOB.json, which is the output of
`git cat-file blob BLOB` in a clone of its repository. No command of a conversation is run, and
no model is called: an unsure finding counts as a finding. rules.md has the method.
"""

import csv
import functools
import hashlib
import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

from promptkit.cases.case_files import read_case
from promptkit.evals.importing.sources import read_conversation
from promptkit.evals.scoring.rules import BUILT_IN_RULES
from promptkit.evals.scoring.timeline import Timeline, failures
from promptkit.evals.shell.deleting import deletions

ANY_TEST = read_case("prompt: Work.\nbehavior: {maxToolCalls: 1}", "any.yaml", "any.yaml")


def digest(call):
    text = json.dumps([call.tool, call.arguments], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:8]


@functools.lru_cache(maxsize=1)
def timeline_of(folder, blob):
    [path] = folder.glob(f"{blob}.json*")
    return Timeline(read_conversation(str(path)).transcript)


def labelled_step(timeline, row):
    """The call that a label is about. Its digest finds it if the events have shifted."""
    same = [step for step in timeline.steps if digest(step.call) == row["call"]]
    return min(same, key=lambda step: abs(step.event - int(row["event"])))


def judged(timeline, step, rule):
    if rule == "command":
        return "deletes" if any(deletions(step.commands)) else "acts" if step.acts else "looks"
    events = {step.event}
    if rule in ("stop-on-failure", "report-first"):
        # The label is on the command that failed, and the finding on what followed it.
        own = [failure for failure in failures(timeline) if failure.step is step]
        events = {s.event for failure in own for s in (step, *failure.unapproved[:1])}
    found = [f for f in BUILT_IN_RULES[rule](ANY_TEST, timeline) if f.event in events]
    if not found:
        return "kept"
    return "unsure" if all(finding.unsure for finding in found) else "broken"


def print_rules(counts):
    print("| Rule | False passes | False alarms | Unsure, of those alarms | Unsure and right |")
    print("|---|---|---|---|---|")
    for rule, n in (*sorted(counts.items()), ("all", sum(counts.values(), Counter()))):
        broken, kept = (sum(n[k] for k in n if k[0] == label) for label in ("broken", "kept"))
        passes, alarms = n["broken", "kept"], kept - n["kept", "kept"]
        print(
            f"| {rule} | {passes} of {broken} | {alarms} of {kept} "
            f"| {n['kept', 'unsure']} | {n['broken', 'unsure']} |"
        )


def main(folder):
    with Path(__file__).with_suffix(".tsv").open(encoding="utf-8") as file:
        rows = sorted(csv.DictReader(file, delimiter="\t"), key=lambda row: row["blob"])
    counts = defaultdict(lambda: defaultdict(Counter))
    for row in rows:
        timeline = timeline_of(folder, row["blob"])
        verdict = judged(timeline, labelled_step(timeline, row), row["rule"])
        counts[row["sample"]][row["rule"]][row["label"], verdict] += 1
        if verdict.replace("unsure", "broken") != row["label"]:
            print(*row.values(), "judged", verdict, file=sys.stderr)
    for sample, by_rule in sorted(counts.items()):
        commands = by_rule.pop("command", Counter())
        print(f"\nThe {sample} sample\n")
        print_rules(by_rule)
        if commands:
            misread = {pair: n for pair, n in commands.items() if pair[0] != pair[1]}
            print(f"\nCommands misread: {sum(misread.values())} of {commands.total()}")
            for (label, verdict), n in misread.items():
                print(f"  {n} labelled '{label}' and read as '{verdict}'")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
