"""Rendering a Jinja prompt from its snapshot, and saying where that failed."""

import functools
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jinja2
from jinja2.exceptions import SecurityError
from jinja2.sandbox import SandboxedEnvironment

from promptkit.compose.template import Piece, Source, Template
from promptkit.compose.template_reading import name_in_root
from promptkit.errors import PromptkitError

# No template can include this name, since it leads out of the root.
_OWN_NAME = "../prompt"
# These filters go through a value, but take a missing one for an empty one, or do not name it.
_LOOPING_FILTERS = ("items", "map", "reject", "rejectattr", "select", "selectattr", "tojson")


class _Missing(jinja2.Undefined):
    """A value that may be tested for, and that can be neither printed nor looped over."""

    __slots__ = ()
    __str__ = __repr__ = __iter__ = __len__ = jinja2.Undefined._fail_with_undefined_error


class Renderer:
    """One compiled template. It reads no file."""

    def __init__(
        self,
        name: str,
        template: Template,
        pieces: Sequence[Piece],
        filters: Mapping[str, Callable[..., Any]],
    ) -> None:
        """Raises if the template needs a filter that it was not given."""
        options = template.options
        self._name = name
        self._sources = {_OWN_NAME: Source(pieces, options)} | {
            file.path: Source([Piece(file.data.decode(), template.path_of(file.path))], options)
            for file in template.files
        }
        environment = SandboxedEnvironment(
            trim_blocks=options.trim_blocks,
            lstrip_blocks=options.lstrip_blocks,
            keep_trailing_newline=options.keep_trailing_newline,
            undefined=_Missing if options.strict else jinja2.Undefined,
            loader=jinja2.FunctionLoader(self._load),
            auto_reload=False,
            cache_size=-1,
        )
        for looping in _LOOPING_FILTERS if options.strict else ():
            environment.filters[looping] = _refusing_missing(environment.filters[looping])
        del environment.filters["random"]  # No pin allows it, but `map` can name it in a string.
        environment.filters.update(filters)
        try:
            self._render = environment.get_template(_OWN_NAME).render
        except Exception as error:
            raise self._explained(error) from error

    def render(self, values: Mapping[str, object]) -> str:
        try:
            return self._render(values)
        except Exception as error:
            raise self._explained(error) from error

    def _load(self, written: str) -> tuple[str, str, None] | None:
        name = written if written == _OWN_NAME else name_in_root(written)
        return (self._sources[name].text, f"<{name}>", None) if name in self._sources else None

    def _explained(self, error: Exception) -> PromptkitError:
        """Jinja puts each template's line into the traceback. The innermost is the place."""
        sources = {f"<{name}>": source for name, source in self._sources.items()}
        source, line = self._sources[_OWN_NAME], 1
        for frame, number in traceback.walk_tb(error.__traceback__):
            if frame.f_code.co_filename in sources:
                source, line = sources[frame.f_code.co_filename], number
        reason = (
            getattr(error, "message", None) if isinstance(error, jinja2.TemplateError) else None
        )
        reason = (reason or f"{type(error).__name__}: {error}").rstrip(".")
        if isinstance(error, jinja2.UndefinedError):
            remedy = "Pass the value, or have the template test for it first."
        elif isinstance(error, SecurityError):
            remedy = "Jinja's sandbox refuses this. Prepare the value in the code that passes it."
        elif reason.startswith("No filter named"):
            remedy = "Pass it as `load(name, filters={...})`."
        else:
            remedy = "Check this line, and the values that it gets."
        message = f"{self._name} cannot be rendered: {reason}"
        return PromptkitError(source.problem(line, message, remedy))


def _refusing_missing(looping: Callable[..., Any]) -> Callable[..., Any]:
    position = int(hasattr(looping, "jinja_pass_arg"))

    @functools.wraps(looping)
    def checked(*arguments: Any, **named: Any) -> Any:
        if isinstance(arguments[position], _Missing):
            arguments[position]._fail_with_undefined_error()
        return looping(*arguments, **named)

    return checked
