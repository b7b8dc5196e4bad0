"""Compose system prompts from fragments, and prove that their bytes are the approved ones."""

import importlib
from typing import TYPE_CHECKING, Any

from promptkit.compose.prompt import Part, Prompt
from promptkit.errors import PinMismatch, Problem, PromptkitError, UnknownPrompt
from promptkit.project import Project, load

if TYPE_CHECKING:
    from promptkit.registry.builtin import BuiltinPromptRegistry

__version__ = "0.2.0"

__all__ = [
    "BuiltinPromptRegistry",
    "Part",
    "PinMismatch",
    "Problem",
    "Project",
    "Prompt",
    "PromptkitError",
    "UnknownPrompt",
    "load",
]


def __getattr__(name: str) -> Any:
    """Import what `load` does not need on its first use."""
    if name == "BuiltinPromptRegistry":
        return getattr(importlib.import_module("promptkit.registry.builtin"), name)
    if name in ("authoring", "evals"):
        return importlib.import_module(f"promptkit.{name}")
    raise AttributeError(f"module 'promptkit' has no attribute {name!r}")
