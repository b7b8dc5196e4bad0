"""Fitting tools to a provider: names that it takes, and only the options that it knows."""

import re
from collections.abc import Collection, Iterator, Sequence

from promptkit.compose.tools import PORTABLE_NAME
from promptkit.evals.models.chat import Call, Tool
from promptkit.files.text import sha256


class Offer:
    """The tools of one request."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._tools = tools
        self._aliases: dict[str, str] = {}
        taken = {tool.name for tool in tools}
        for name in sorted(name for name in taken if not re.fullmatch(PORTABLE_NAME, name)):
            alias = stem = re.sub(r"^(?=[\d-])|[^\w-]", "_", name, flags=re.ASCII)
            while alias in taken or not re.fullmatch(PORTABLE_NAME, alias):
                alias = f"{stem[:55]}_{sha256(ascii([name, alias]))[:8]}"
            taken.add(alias)
            self._aliases[name] = alias

    def tools(self, accepted: Collection[str]) -> list[Tool]:
        """As they are sent, with the options that are named."""
        return [
            tool._replace(
                name=self._aliases.get(tool.name, tool.name),
                options={key: value for key, value in tool.options.items() if key in accepted},
            )
            for tool in self._tools
        ]

    def changes(
        self, accepted: Collection[str], refused: dict[str, str]
    ) -> Iterator[tuple[str, str]]:
        """What of them is not sent as it was written, and why."""
        for tool in self._tools:
            if alias := self._aliases.get(tool.name):
                yield f"tool_schemas.{tool.name}.name", f"providers refuse it, so it is {alias}"
            for key in tool.options:
                if key not in accepted:
                    why = refused.get(key, "this API has no such field")
                    yield f"tool_schemas.{tool.name}.{key}", why

    def with_real_names(self, calls: Sequence[Call]) -> tuple[Call, ...]:
        names = {alias: name for name, alias in self._aliases.items()}
        return tuple(call._replace(tool=names.get(call.tool, call.tool)) for call in calls)
