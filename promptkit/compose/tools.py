"""The tool definitions that are sent with a prompt: reading, comparing and converting them."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

from promptkit.errors import Problem, PromptkitError
from promptkit.files.text import BOM, compact_json, sha256, unique_keys
from promptkit.files.yaml import MAX_DEPTH

Tool = dict[str, Any]
Outline = dict[str, dict[str, str]]
"""For each tool, in order, a short hash of each of its fields."""

_Form = Literal["anthropic", "chat", "responses", "mcp", "builtin"]
_SCHEMA_KEYS = ("input_schema", "inputSchema", "parameters")
_SENT_OF_MCP = ("name", "description", "inputSchema")
_REMEDY = "Give a JSON list of OpenAI, Anthropic or MCP tools, or an object with one under `tools`."


class Tools(list[Tool]):
    """A prompt's tools, in the form that their file has them. The methods convert them.

    A provider's built-in tool, such as its web search, is passed on as written in every form.
    """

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
        """
        plain = [
            tool.model_dump(mode="json", by_alias=True) if hasattr(tool, "model_dump") else tool
            for tool in others
        ]
        ours, theirs = (
            ToolFile.parse(json.dumps(tools), "the tools").outline() for tools in (self, plain)
        )
        return list(compare_tools(dict(sorted(ours.items())), dict(sorted(theirs.items()))))


class ToolFile(NamedTuple):
    """A file of tools, reduced to what a model is sent."""

    name: str = ""
    canonical: str = "[]"
    """Compact JSON, the same however the file is indented or its keys are ordered."""
    sha256: str | None = None
    """Of `canonical`. None if there are no tools."""

    @classmethod
    def parse(cls, text: str, file: str, name: str = "") -> "ToolFile":
        tools = read_tools(text, file, exact=True)
        try:
            canonical = compact_json(_normalised(tools, 0))
        except ValueError as error:
            raise PromptkitError(Problem(str(error), "Correct that tool.", file=file)) from None
        names: set[str] = set()
        for index, tool in enumerate(tools):
            if reason := _flaw(tool, names):
                raise PromptkitError(Problem(*reason, file=file, key=f"[{index}]"))
            names.add(tool_name(tool))
        return cls(name, canonical, sha256(canonical)) if tools else cls()

    def tools(self) -> Tools:
        return Tools(json.loads(self.canonical))

    def fields(self) -> dict[str, dict[str, Any]]:
        """Each tool's fields, under names such as `parameter query` that suit every form."""
        fields: dict[str, dict[str, Any]] = {}
        for index, tool in enumerate(self.tools()):
            name = tool_name(tool)
            fields[f"{name}[{index}]" if name in fields else name] = _fields(tool)
        return fields

    def outline(self) -> Outline:
        return {
            name: {field: sha256(json.dumps(value))[:12] for field, value in fields.items()}
            for name, fields in self.fields().items()
        }


def read_tools(text: str, file: str, *, exact: bool = False) -> list[Tool]:
    """The tools in a list, a whole request or a reply to MCP's `tools/list`.

    With `exact`, a repeated key and a reply that has further pages are refused.
    """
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
    return [
        {key: tool[key] for key in _SENT_OF_MCP if tool.get(key) is not None}
        if "inputSchema" in tool
        else tool
        for tool in document
    ]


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
        for field in sorted(before | after):
            if before.get(field) != after.get(field):
                verb = (
                    "removed" if field not in after else "changed" if field in before else "added"
                )
                yield f"tool {name}: {field} was {verb}"
    if [name for name in old if name in new] != [name for name in new if name in old]:
        yield "the tools were reordered"


def _normalised(value: Any, depth: int) -> Any:
    """`value` without what a JSON formatter may change: the order of keys, and `1.0` for `1`."""
    if depth > MAX_DEPTH:
        raise ValueError(f"nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, list):
        return [_normalised(item, depth + 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is no number that JSON can hold")
    if not isinstance(value, dict):
        return int(value) if isinstance(value, float) and value.is_integer() else value
    result = {key: _normalised(value[key], depth + 1) for key in sorted(value)}
    properties, required = result.get("properties"), result.get("required")
    # Models write arguments in the order of `properties`. Formatters leave lists alone, so the
    # author keeps control of that order through `required`.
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
