"""The tool definitions that are sent with a prompt: reading, comparing and converting them."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from promptkit.errors import Problem, PromptkitError
from promptkit.files.text import BOM, compact_json, sha256, unique_keys
from promptkit.files.yaml import MAX_DEPTH

Tool = dict[str, Any]
Outline = dict[str, dict[str, str]]
"""For each tool, in order, a short hash of each of its fields."""
PORTABLE_NAME = r"[A-Za-z_][A-Za-z0-9_-]{0,63}"
"""The names that every provider takes for a tool. MCP allows more."""

_Form = Literal["anthropic", "chat", "responses", "mcp", "builtin"]
_SCHEMA_KEYS = ("input_schema", "inputSchema", "parameters")
_SENT_OF_MCP = ("name", "description", "inputSchema")
_UNSEEN_OPTIONS = ("cache_control", "eager_input_streaming")
_ORDER = "the order of parameters"
_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_REMEDY = "Give a JSON list of OpenAI, Anthropic or MCP tools, or an object with one under `tools`."


class Tools(list[Tool]):
    """A prompt's tools, in the form that their file has them. The methods convert them.

    A provider's built-in tool, such as its web search, is passed on as written in every form.
    """

    _file: "ToolFile | None" = None

    def anthropic(self) -> list[Any]:
        """For `tools=` of Anthropic's Messages API."""
        return [_converted(tool, "anthropic") for tool in self]

    def openai_responses(self) -> list[Any]:
        """For `tools=` of OpenAI's Responses API."""
        return [_converted(tool, "responses") for tool in self]

    def openai_chat(self) -> list[Any]:
        """For `tools=` of OpenAI's Chat Completions API, and of servers that speak it."""
        return [_converted(tool, "chat") for tool in self]

    def differences(self, others: Iterable[Any]) -> list[str]:
        """A line for each tool and field in which `others` differ from these.

        They may be in any form, or be the MCP SDK's `Tool` objects. Their order does not count.
        Fields that only MCP has, such as `annotations`, count where both sides are in its form.
        """
        plain = [
            tool.model_dump(mode="json", by_alias=True) if hasattr(tool, "model_dump") else tool
            for tool in others
        ]
        ours, theirs = (ToolFile.parse(json.dumps(tools), "the tools") for tools in (self, plain))
        pinned = self._file or ours
        if pinned.in_file_order:
            theirs = theirs.sorted()
        unsent = json.loads(pinned.unsent), json.loads(theirs.unsent)
        outlines = (
            file._replace(unsent=json.dumps({n: own[n] for n in own if n in other})).outline()
            for file, own, other in ((ours, *unsent), (theirs, *reversed(unsent)))
        )
        return list(compare_tools(*(dict(sorted(outline.items())) for outline in outlines)))


class ToolFile(NamedTuple):
    """A file of tools, without what a formatter may change."""

    name: str = ""
    canonical: str = "[]"
    """What a model is sent, as compact JSON. Only parameters are not sorted."""
    sha256: str | None = None
    """Of `canonical`. None if there are no tools."""
    unsent: str = "{}"
    """As JSON, each MCP tool's other fields, such as `annotations`, by its name."""
    in_file_order: "ToolFile | None" = None
    """What this was made from, if `sorted` has changed it."""

    @classmethod
    def parse(cls, text: str, file: str, name: str = "") -> "ToolFile":
        whole = _read_definitions(text, file, exact=True)
        tools = list(map(_sent, whole))
        try:
            canonical = compact_json(_normalised(tools, 0))
            unsent = {tool_name(t): _normalised(_unsent(t), 1) for t in whole if "inputSchema" in t}
        except ValueError as error:
            raise PromptkitError(Problem(str(error), "Correct that tool.", file=file)) from None
        names: set[str] = set()
        for index, tool in enumerate(tools):
            if reason := _flaw(tool, names):
                raise PromptkitError(Problem(*reason, file=file, key=f"[{index}]"))
            names.add(tool_name(tool))
        if not tools:
            return cls()
        return cls(name, canonical, sha256(canonical), json.dumps(unsent, sort_keys=True))

    @property
    def definitions_sha256(self) -> str | None:
        """Of the whole definitions, sent or not."""
        return self.sha256 and sha256(self.sha256 + self.unsent)

    def sorted(self) -> "ToolFile":
        """With its parameters in the order that a lockfile of version 2 pinned."""
        canonical = compact_json(_sorted(json.loads(self.canonical)))
        if canonical == self.canonical:
            return self
        return self._replace(canonical=canonical, sha256=sha256(canonical), in_file_order=self)

    def tools(self) -> Tools:
        tools = Tools(json.loads(self.canonical))
        tools._file = self
        return tools

    def options(self) -> dict[str, dict[str, Any]]:
        """What each function sets besides its name, description and schema, such as `strict`."""
        return {
            tool_name(tool): {
                key: value
                for key, value in _definition(tool).items()
                if key not in ("name", "description", "parameters")
                and (key, value) != ("strict", False)
            }
            for tool in self.tools()
            if _form(tool) != "builtin"
        }

    def is_plain(self) -> bool:
        """Whether every function has a portable name, and no option that a model can see."""
        return all(
            re.fullmatch(PORTABLE_NAME, name)
            and not any(value for key, value in options.items() if key not in _UNSEEN_OPTIONS)
            for name, options in self.options().items()
        )

    def fields(self) -> dict[str, dict[str, Any]]:
        """Each tool's fields, under names such as `parameter query` that suit every form."""
        fields: dict[str, dict[str, Any]] = {}
        unsent = json.loads(self.unsent)
        for index, tool in enumerate(self.tools()):
            name = tool_name(tool)
            key = f"{name}[{index}]" if name in fields else name
            fields[key] = _fields(tool) | unsent.get(name, {})
        return fields

    def outline(self) -> Outline:
        outline = {}
        for name, fields in self.fields().items():
            if len(parameters := _parameters(fields)) > 1:
                fields[_ORDER] = parameters
            outline[name] = {key: sha256(json.dumps(value))[:12] for key, value in fields.items()}
        return outline


def read_tools(text: str, file: str) -> list[Tool]:
    """What a model is sent of the tools in a list, a whole request or a reply to `tools/list`."""
    return list(map(_sent, _read_definitions(text, file, exact=False)))


def _read_definitions(text: str, file: str, *, exact: bool) -> list[Tool]:
    """With `exact`, a repeated key and a reply that has further pages are refused."""
    try:
        hook = unique_keys if exact else None
        document = json.loads(text.removeprefix(BOM), object_pairs_hook=hook)
    except (ValueError, RecursionError) as error:
        reason = "too deeply nested" if isinstance(error, RecursionError) else error
        message, line = f"not JSON: {getattr(error, 'msg', reason)}", getattr(error, "lineno", None)
        remedy = "Save it as plain JSON: no comments, trailing commas or code fences."
        raise PromptkitError(Problem(message, remedy, file=file, line=line)) from None
    for key in ("result", "tools"):
        if isinstance(document, dict) and key in document:
            if exact and document.get("nextCursor"):
                message = "holds only one page of the server's tools"
                remedy = "Add the tools of the other pages, and remove `nextCursor`."
                raise PromptkitError(Problem(message, remedy, file=file, key="nextCursor"))
            document = document[key]
    if not isinstance(document, list):
        raise PromptkitError(Problem("holds no list of tools", _REMEDY, file=file))
    for index, tool in enumerate(document):
        if not tool_name(tool):
            message = "this tool has no name"
            raise PromptkitError(Problem(message, _REMEDY, file=file, key=f"[{index}]"))
    return document


def _sent(tool: Tool) -> Tool:
    if "inputSchema" not in tool:
        return tool
    return {key: tool[key] for key in _SENT_OF_MCP if tool.get(key) is not None}


def _unsent(tool: Tool) -> Tool:
    """Each annotation is a field of its own. An SDK writes null for whatever is not set."""
    fields = {key: value for key, value in tool.items() if key not in _SENT_OF_MCP}
    for key in ("annotations", "execution"):
        if isinstance(fields.get(key), dict):
            fields |= {f"{key}.{name}": value for name, value in fields.pop(key).items()}
    if isinstance(icons := fields.get("icons"), list):
        fields["icons"] = [_without_nulls(i) if isinstance(i, dict) else i for i in icons]
    return _without_nulls(fields)


def _without_nulls(fields: Tool) -> Tool:
    return {key: value for key, value in fields.items() if value is not None}


def tool_name(tool: object) -> str:
    """Its name, or the type of a provider's built-in tool. Empty if it has neither."""
    definition = tool.get("function", tool) if isinstance(tool, dict) else None
    name = isinstance(definition, dict) and (definition.get("name") or definition.get("type"))
    return name if isinstance(name, str) else ""


def compare_tools(old: Outline, new: Outline) -> Iterator[str]:
    """A line for each tool that came or went, and for each field that differs."""
    for name in old | new:
        if name not in old or name not in new:
            yield f"tool {name} was {'added' if name in new else 'removed'}"
            continue
        before, after = old[name], new[name]
        fields = before.keys() | after.keys()
        # Other parameters always have another order, and a lockfile of version 2 has none.
        if _ORDER not in before or {*_parameters(before)} != {*_parameters(after)}:
            fields.discard(_ORDER)
        for field in sorted(fields):
            if before.get(field) != after.get(field):
                verb = (
                    "removed" if field not in after else "changed" if field in before else "added"
                )
                yield f"tool {name}: {field} was {verb}"
    if [name for name in old if name in new] != [name for name in new if name in old]:
        yield "the tools were reordered"


def _parameters(fields: Iterable[str]) -> list[str]:
    return [field for field in fields if field.startswith("parameter ")]


def _normalised(value: Any, depth: int, under: str = "") -> Any:
    """`value` without what a JSON formatter may change: the order of keys, and `1.0` for `1`.

    A model writes arguments in the order in which it was shown them, so that order stays.
    `under` is the keyword that holds the value. A parameter's name is no keyword.
    """
    if depth > MAX_DEPTH:
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, list):
        return [_normalised(item, depth + 1, under) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is no number that JSON can hold")
    if not isinstance(value, dict):
        return int(value) if isinstance(value, float) and value.is_integer() else value
    if under == "input_examples":
        return {key: _normalised(value[key], depth + 1, under) for key in value}
    if under in _NAMED_SCHEMAS:
        names = value if under == "properties" else sorted(value)
        return {name: _normalised(value[name], depth + 1) for name in names}
    return {key: _normalised(value[key], depth + 1, key) for key in sorted(value)}


def _sorted(value: Any) -> Any:
    """All keys by name, except that required parameters come first, in the order of `required`."""
    if not isinstance(value, dict):
        return list(map(_sorted, value)) if isinstance(value, list) else value
    result = {key: _sorted(value[key]) for key in sorted(value)}
    properties, required = result.get("properties"), result.get("required")
    if isinstance(properties, dict) and isinstance(required, list):
        first = {n: properties[n] for n in required if isinstance(n, str) and n in properties}
        result["properties"] = first | properties
    return result


def _form(tool: Tool) -> _Form:
    if "function" in tool:
        return "chat"
    if "inputSchema" in tool:
        return "mcp"
    if "input_schema" in tool:
        return "anthropic"
    if "type" not in tool:
        return "mcp"  # A bare function, which also needs converting for every API.
    return "responses" if tool["type"] == "function" else "builtin"


def _definition(tool: Tool) -> Tool:
    """A function's keys with the schema under `parameters`, whatever the form."""
    flat = {key: value for key, value in tool.items() if key != "function"}
    return {
        "parameters" if key in _SCHEMA_KEYS else key: value
        for key, value in (flat | tool.get("function", {})).items()
        if key != "type" and value is not None
    }


def _flaw(tool: Tool, earlier: set[str]) -> tuple[str, str] | None:
    if _form(tool) == "builtin":
        return None
    definition = _definition(tool)
    if not (name := definition.get("name")):
        return "this tool has no name", _REMEDY
    if name in earlier:
        return f"a second tool is named {name!r}", "Keep one of the two."
    if not isinstance(definition.get("parameters", {}), dict):
        return f"the parameters of {name} are not a JSON Schema", "Write them as an object."
    if not isinstance(definition.get("description", ""), str):
        return f"the description of {name} is not text", "Write it as one string."
    return None


def _fields(tool: Tool) -> dict[str, Any]:
    if _form(tool) == "builtin":
        return tool
    fields = _definition(tool)
    del fields["name"]
    if fields.get("strict") is False:  # The Responses form spells out what the others leave out.
        del fields["strict"]
    schema: Mapping[str, Any] = fields.pop("parameters", {})
    for key, value in schema.items():
        if key == "properties" and isinstance(value, dict):
            fields |= {f"parameter {name}": rules for name, rules in value.items()}
        else:
            fields[f"parameters.{key}"] = value
    return fields


def _converted(tool: Tool, form: _Form) -> Tool:
    if _form(tool) in (form, "builtin"):
        return tool
    definition = _definition(tool)
    shared: Tool = {
        key: definition[key] for key in ("name", "description", "strict") if key in definition
    }
    schema = definition.get("parameters", {"type": "object", "properties": {}})
    if form == "anthropic":
        return shared | {"input_schema": schema}
    if form == "chat":
        return {"type": "function", "function": shared | {"parameters": schema}}
    # Only the Responses API takes a tool for strict unless it is told otherwise.
    return {"type": "function", "strict": False, **shared, "parameters": schema}
