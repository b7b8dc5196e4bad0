"""Tools for the people who write and review prompts."""

from promptkit.authoring.absorption.absorb import absorb
from promptkit.authoring.adoption.adopt import adopt
from promptkit.authoring.editing.packs import add_pack, list_packs, update_packs
from promptkit.authoring.editing.rearranging import mv, split
from promptkit.authoring.linting.lint import lint
from promptkit.authoring.review.costs import stats
from promptkit.authoring.review.diffing import diff, diff_between

__all__ = [
    "absorb",
    "add_pack",
    "adopt",
    "diff",
    "diff_between",
    "lint",
    "list_packs",
    "mv",
    "split",
    "stats",
    "update_packs",
]
