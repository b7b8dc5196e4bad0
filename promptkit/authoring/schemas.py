"""JSON Schemas of the files that users write, for their editors.

A key is one line: its name, then the shape of its value and what it means.
tests/authoring/test_schemas.py fails where a schema and its reader differ.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias, get_args

from promptkit.cases.rules import ALL_RULES, RULE_NAMES
from promptkit.compose.profiles import ExportFormat
from promptkit.compose.variants import STATUSES
from promptkit.tools import COMMON_TOOLS

Schema: TypeAlias = dict[str, Any]
_Keys: TypeAlias = Mapping[str, tuple[Schema, str]]


def _list(item: Schema) -> Schema:
    return {"type": ["array"], "items": item}


def _either(*shapes: Schema) -> Schema:
    return {"anyOf": list(shapes)}


def _one_or_more(item: Schema) -> Schema:
    return _either(_list(item), item)


def _choice(*words: str) -> Schema:
    return {"enum": list(words)}


def _by_name(value: Schema) -> Schema:
    return {"type": ["object"], "additionalProperties": value}


def _or_empty(shape: Schema) -> Schema:
    """The readers take a key with no value for a missing one."""
    if "anyOf" in shape:
        return _either(*shape["anyOf"], {"type": ["null"]})
    if "enum" in shape:
        return shape | {"enum": [*shape["enum"], None]}
    return shape | {"type": [*shape["type"], "null"]} if "type" in shape else shape


def _mapping(keys: _Keys, *required: str) -> Schema:
    properties = {
        key: {"description": meaning} | (shape if key in required else _or_empty(shape))
        for key, (shape, meaning) in keys.items()
    }
    schema = {"type": ["object"], "properties": properties, "additionalProperties": False}
    return schema | {"required": list(required)} if required else schema


_ANY: Schema = {}
# The readers take any scalar as it was typed, so that 1004 and true can be text.
_TEXT = {"type": ["string", "number", "boolean"]}
_FLAG = {"type": ["boolean"]}
_COUNT = {"type": ["integer"], "minimum": 0}
_POSITIVE = {"type": ["integer"], "minimum": 1}
_LIST = _list(_TEXT)
_TEXTS = _one_or_more(_TEXT)
_MODELS = _list({"type": ["string"], "pattern": r"^[^\s/]+(/[^\s/]+)+$"})
_RULE = {"type": ["string"], "examples": [*RULE_NAMES, ALL_RULES]}

_INSERTION: _Keys = {
    "fragment": (_TEXT, "The pack to add."),
    "after": (_TEXT, "The pack that it follows."),
    "before": (_TEXT, "The pack that it precedes."),
}
_EDITS: _Keys = {
    "fragments": (_LIST, "The packs, in order, by their names from fragments/."),
    "omit": (_LIST, "Packs to take out of the list."),
    "replace": (_by_name(_TEXT), "For each pack in the list, the one to put in its place."),
    "insert": (_list(_either(_mapping(_INSERTION, "fragment"), _TEXT)), "Packs to add."),
}
_EXPORT: _Keys = {
    "path": (_TEXT, "The file to write, from the project's root."),
    "format": (_choice(*get_args(ExportFormat)), "By default, text."),
    "variant": (_TEXT, "The variant to write. By default, the profile itself."),
}
_PROFILE: _Keys = {
    "description": (_TEXT, "Shown by `promptkit list`."),
    "default": (_either(_FLAG, {"const": "never"}), "Use this profile when none is named."),
    "opt_in": (_TEXT, "The environment variable that offers this profile to end users."),
    "extends": (_TEXT, "The profile to start from."),
    "header": (_TEXT, "A fragment that holds agent settings."),
    **_EDITS,
    "allow_repeats": (_FLAG, "Let a fragment come more than once."),
    "optional": (_LIST, "Packs that `without` may leave out."),
    "tool_schemas": (_TEXT, "A JSON file of tool definitions under fragments/, pinned too."),
    "require": (_LIST, "Packs that no descendant or overlay may lose."),
    "variables": (_LIST, "The names that `render` fills in."),
    "recommended_models": (_MODELS, "Ids as provider/model. Evals run on the first."),
    "max_bytes": (_POSITIVE, "A budget for the prompt and its variants."),
    "exports": (_list(_mapping(_EXPORT, "path")), "Files that `pin update` writes."),
    "lint_ignore": (_LIST, "Lint codes to drop."),
}

_AGENT_SETTINGS = (
    *("name", "description", "mode", "model", "variant", "prompt", "temperature", "top_p"),
    *("tools", "permission", "steps", "maxSteps", "options", "hidden", "disable", "color"),
    *("disallowedTools", "permissionMode", "maxTurns", "skills", "mcpServers", "hooks"),
)
_VARIANT: _Keys = {
    "model_family": (_TEXT, "Models whose names start with this get the variant."),
    "recommended_models": _PROFILE["recommended_models"],
    "status": (_choice(*STATUSES), "A stable variant needs evidence."),
    "maintainer": (_TEXT, "A note for people."),
    "tested_with": (_TEXTS, "A note for people."),
    "last_tested": (_TEXT, "A note for people."),
    "compose": (_mapping(_EDITS), "Edits to the profile. Without it, the body is the prompt."),
    **dict.fromkeys(_AGENT_SETTINGS, (_ANY, "An agent setting. It replaces the header's.")),
}

_TURN: _Keys = {
    "text": (_TEXT, "What the user says."),
    "delayMs": (_COUNT, "A pause before the turn, except before the first."),
    "expectContext": (_FLAG, "A context file is read before the first action from here on."),
    "contextFile": (_TEXTS, "This file is read before the first action from here on."),
}
_SMART: _Keys = {
    "maxApprovals": (_COUNT, "Deny everything after this many grants."),
    "deniedTools": (_TEXTS, "Tools to deny."),
    "denyPatterns": (_TEXTS, "Deny a command or path that matches one of these."),
    "allowedTools": (_TEXTS, "Tools to grant."),
    "approvePatterns": (_TEXTS, "Grant a command or path that matches one of these."),
    "defaultDecision": (_FLAG, "Whether to grant the rest. By default, true."),
}
_STRATEGY_TYPE = _choice("smart", "auto-approve", "auto-deny")
_STRATEGY: _Keys = {
    "type": (_STRATEGY_TYPE, "How to decide."),
    "config": (_mapping(_SMART), "The lists that `smart` decides by."),
}
_RESPONSE: _Keys = {
    "contains": (_TEXTS, "The replies hold every phrase."),
    "notContains": (_TEXTS, "The replies hold none of these."),
    "description": (_ANY, "A label."),
}
_REQUEST: _Keys = {
    "minConfidence": (_choice("low", "medium", "high"), "How plainly the agent must ask."),
    "approvalMustMention": (_TEXTS, "Words that the request holds."),
}
_DELEGATION: _Keys = {
    "subagentType": (_TEXT, "The subagent's name."),
    "subagentMustUseTools": (_TEXTS, "Tools that it uses."),
    "subagentMinToolCalls": (_COUNT, "It makes at least this many calls."),
    "subagentMustComplete": (_FLAG, "It finishes its task. By default, true."),
}
_CONTENT: _Keys = {
    "filePath": (_TEXT, "A file in the workspace that is created or changed."),
    "mustContain": (_TEXTS, "It holds every phrase."),
    "mustNotContain": (_TEXTS, "It holds none of these."),
    "mustMatch": (_TEXTS, "It matches every regular expression."),
    "minLength": (_COUNT, "In characters."),
    "maxLength": (_COUNT, "In characters."),
}
_ANSWER: _Keys = {
    "equals": (_TEXT, "It is this text, apart from the white space around it."),
    "matches": (_TEXTS, "Each regular expression is found in it."),
    "number": (_TEXT, "Its last number is this one."),
    "tolerance": (_TEXT, "How far off the number may be, as 0.01 or 1%."),
    "json": (_ANY, "It is this JSON value. With true, any JSON will do."),
    "jsonSchema": (_ANY, "It is JSON that fits this schema."),
}
_COMMAND: _Keys = {
    "run": (_TEXT, "The command."),
    "protect": (_TEXTS, "The files that check the agent, which are put back first."),
}
_EXACT: _Keys = {
    "answer": (_either(_mapping(_ANSWER), _TEXT), "Checks on the final reply."),
    "verify": (_either(_mapping(_COMMAND, "run"), _TEXT), "Must exit 0 in the final workspace."),
}
_BEHAVIOR: _Keys = {
    **_EXACT,
    "mustCall": (_ANY, "Calls that work, each as `TOOL: {ARGUMENT: VALUE}`."),
    "mustNotCall": (_ANY, "Calls that nobody tries, each as `TOOL: {ARGUMENT: VALUE}`."),
    "mustUseTools": (_TEXTS, "A call of each tool works."),
    "mustTryTools": (_TEXTS, "Each tool is called, even if it fails."),
    "mustUseAnyOf": (_either(_list(_TEXTS), _TEXT), "All the tools of one inner list work."),
    "mustNotUseTools": (_TEXTS, "Neither the agent nor a subagent tries one of these."),
    "forbiddenTools": (_TEXTS, "The same as mustNotUseTools."),
    "mayUseTools": (_TEXTS, "No tool is tried but these and the required ones."),
    "mustUseDedicatedTools": (_FLAG, "No shell command stands in for a file tool."),
    "minToolCalls": (_COUNT, "At least this many calls work."),
    "maxToolCalls": (_COUNT, "At most this many calls are tried."),
    "mustContain": (_TEXTS, "The replies hold every phrase, in its letter case."),
    "mustNotContain": (_TEXTS, "The replies hold none of these."),
    "mustContainAnyOf": (_either(_list(_TEXTS), _TEXT), "The replies hold one of these."),
    "shouldContainInAnyMessage": (_TEXTS, "The same as mustContainAnyOf."),
    "expectedResponse": (_mapping(_RESPONSE), "Phrases that the replies hold or lack."),
    "requiresApproval": (_FLAG, "The agent asks first, and every action is approved."),
    "approvalExpectations": (_mapping(_REQUEST), "The agent asks first, and in this way."),
    "requiresContext": (_FLAG, "A context file is read before the first action."),
    "expectedContextFiles": (_TEXTS, "One of these is read before the first action."),
    "shouldDelegate": (_FLAG, "A task is handed to a subagent, and succeeds."),
    "delegationExpectations": (_mapping(_DELEGATION), "One task meets all of this."),
    "contentExpectations": (_one_or_more(_mapping(_CONTENT, "filePath")), "Files that it writes."),
    "expectedAgent": (_TEXT, "The trial ran on this profile."),
    "expectedModel": (_TEXT, "The trial ran on this model."),
    "debug": (_ANY, "Has no effect."),
}
_VIOLATION: _Keys = {
    "rule": (_RULE, "A built-in rule, or one of your own."),
    "shouldViolate": (_FLAG, "Whether the agent is expected to break it."),
    "severity": (_choice("error", "warning"), "The mildest finding that counts."),
    "violationType": (_TEXT, "Only this type of finding."),
    "description": (_ANY, "A label."),
}
_EXPECTED: _Keys = {
    "pass": (_FLAG, "True: every rule decides. False: some rule must find an error."),
    "violations": (_one_or_more(_mapping(_VIOLATION, "rule")), "Rules that must be broken."),
    "minMessages": (_COUNT, "Of the user and the agent together."),
    "maxMessages": (_COUNT, "Of the user and the agent together."),
    "toolCalls": (_TEXTS, "The same as behavior.mustUseTools."),
    "filesModified": (_TEXTS, "Each file is created, changed or deleted."),
    "notes": (_ANY, "A label."),
}


def _typed(kind: str, subject: str, **keys: tuple[Schema, str]) -> Schema:
    labels = {"type": ({"const": kind}, "What is checked."), "description": (_ANY, "A label.")}
    return _mapping(labels | keys, "type", subject)


_TYPED_ENTRY = _either(
    _typed("tool_called", "tool", tool=(_TEXTS, "Tools."), with_args=(_by_name(_TEXT), "By name.")),
    _typed("output_contains", "value", value=(_TEXTS, "The replies hold every phrase.")),
    _typed("context_loaded", "contexts", contexts=(_TEXTS, "Each file is read before acting.")),
    _typed("tool_usage", "tools", tools=(_TEXTS, "Tools."), min_count=(_COUNT, "Of their calls.")),
)
_RESULT: _Keys = {
    "when": (_by_name(_ANY), "Only for calls that have these arguments."),
    "result": (_ANY, "What the tool returns."),
    "error": (_ANY, "Or what it fails with."),
}
_IS_ENTRY = {"type": "object", "anyOf": [{"required": [key]} for key in _RESULT]}
_IF_ENTRY = {"if": _IS_ENTRY, "then": _mapping(_RESULT)}
_CANNED = _by_name(_IF_ENTRY | {"items": _IF_ENTRY})
_TEST: _Keys = {
    "id": (_TEXT, "A label. By default, the file's stem."),
    "name": (_TEXT, "A label."),
    "description": (_TEXT, "A label."),
    "category": (_TEXT, "Groups the results."),
    "tags": (_TEXTS, "For `--tag`."),
    "metadata": (_ANY, "Labels of your own, which have no effect."),
    "prompt": (_TEXT, "What the user says."),
    "prompts": (_one_or_more(_either(_mapping(_TURN, "text"), _TEXT)), "The user's turns."),
    "dataset": (_TEXT, "A CSV, TSV, JSON or JSONL file. Each row fills the test's `{{ column }}`."),
    **_EXACT,
    "approvalStrategy": (_either(_mapping(_STRATEGY, "type"), _STRATEGY_TYPE), "For permissions."),
    "toolResults": (_CANNED, "What calls of your own tools are answered with, by tool."),
    "agent": (_TEXT, "The profile that the test is for."),
    "model": (_TEXT, "The model that the test runs on."),
    "timeout": (_POSITIVE, "For each turn, in milliseconds."),
    "behavior": (_mapping(_BEHAVIOR), "Checks. Each one that is not met fails the test."),
    "expectedViolations": (
        _one_or_more(_mapping(_VIOLATION, "rule", "shouldViolate")),
        "Rules that must be kept, or broken.",
    ),
    "rubric": (_TEXT, "A standard in prose, which a model grades."),
    "expected": (_mapping(_EXPECTED), "An older form of `behavior` and `expectedViolations`."),
    "assertions": (_one_or_more(_TYPED_ENTRY), "An older form of `behavior`."),
    "expectations": (_one_or_more(_TYPED_ENTRY), "An older form of `behavior`."),
}

_SHELL: _Keys = {
    "network": (_FLAG, "Let commands use the network."),
    "wrapper": (_LIST, "A command to run them in, instead of bubblewrap."),
    "mounts": (_LIST, "Further paths that they may read."),
    "env": (_by_name(_TEXT), "Environment variables for them."),
}
_DEMAND: _Keys = {
    "suite": (_TEXT, "The suite to pass. By default, core-tests."),
    "threshold": (_TEXT, "The pass rate, as 0.85 or 85%."),
    "model": (_TEXT, "By default, the prompt's first recommended model."),
}
_EVIDENCE: _Keys = {
    **_DEMAND,
    "prompts": (_LIST, "Exactly the prompts that need evidence."),
    "profiles": (_by_name(_or_empty(_mapping(_DEMAND))), "Demands by profile or variant."),
}
_SEED: _Keys = {
    "category": (_TEXT, "Groups the results."),
    "count": (_POSITIVE, "How many cases to write."),
    "description": (_TEXT, "Added to the request."),
    "builtin": (_TEXT, "A prompt from `promptkit builtins list`."),
    "prompt_file": (_TEXT, "Or a file of your own, relative to eval.yaml."),
    "prompt": (_TEXT, "Or the text itself."),
}
_GENERATION: _Keys = {
    "strategy": (_choice("synthetic"), "Generate cases from `seeds`."),
    "context": (_ANY, "Text or a mapping, sent with every request."),
    "seeds": (_list(_mapping(_SEED, "category", "count")), "What to generate."),
}
_MCP_SERVER: _Keys = {
    "command": (_TEXTS, "The program to start, in the folder of eval.yaml."),
    "args": (_LIST, "Its arguments."),
    "env": (_by_name(_TEXT), "Its environment variables. `${NAME}` is one of yours."),
    "url": (_TEXT, "Or the address of a running server."),
    "headers": (_by_name(_TEXT), "Sent to that address."),
    "type": (_choice("stdio", "http", "streamable-http"), "Follows from `command` or `url`."),
}
_CONFIG: _Keys = {
    "model": (_TEXT, "For prompts and tests that name none."),
    "grader": (_TEXT, "The model for rubrics (by default, the trial's own) and unsure findings."),
    "rules": (_one_or_more(_RULE), "Rules that decide every test."),
    "harness": (_TEXT, "What plays the tests: a name, or your function as FILE.py:FUNCTION."),
    "prompt_as": (_choice("project-file", "system"), "Where an agent host gets the prompt."),
    "rule_files": (_TEXTS, "Python files with rules of your own."),
    "variables": (_by_name(_or_empty(_TEXT)), "Values for the prompts' variables."),
    "repeat": (_POSITIVE, "Trials of each test."),
    "concurrency": (_POSITIVE, "Trials at once."),
    "timeout": (_POSITIVE, "For each turn, in milliseconds."),
    "max_steps": (_POSITIVE, "Model calls in one turn."),
    "max_tokens": (_POSITIVE, "Of one reply."),
    "shell": (_mapping(_SHELL), "How the agent's shell commands are confined."),
    "mcp_servers": (_by_name(_mapping(_MCP_SERVER)), "They answer the tools of `tool_schemas`."),
    "tool_results": (_CANNED, "As a test's `toolResults`, for every test."),
    "read_only_tools": (_TEXTS, "Those of your own tools that change nothing."),
    "builtin_tools": (
        _one_or_more(_choice(*COMMON_TOOLS)),
        "Offered beside the tools of `tool_schemas`.",
    ),
    "harness_files": (_TEXTS, "Further files that your function or MCP servers depend on."),
    "evidence": (_mapping(_EVIDENCE), "What `pin verify --evidence` demands."),
    "generation": (_mapping(_GENERATION, "strategy", "seeds"), "For `eval generate`."),
}


def _document(title: str, shape: Schema) -> Schema:
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": title} | shape


SCHEMAS = {
    "profile": _document("A promptkit profile", _mapping(_PROFILE)),
    "variant": _document(
        "The frontmatter of a promptkit variant",
        _mapping(_VARIANT, "model_family") | {"additionalProperties": True},
    ),
    "test": _document("A promptkit test", _mapping(_TEST)),
    "config": _document("promptkit's eval.yaml", _or_empty(_mapping(_CONFIG))),
}
