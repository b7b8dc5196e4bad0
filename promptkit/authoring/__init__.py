"""Tools for the people who write and review prompts."""

from promptkit.authoring.absorption.absorb import absorb
from promptkit.authoring.adoption.adopt import adopt
from promptkit.authoring.costs import stats
from promptkit.authoring.diffing import diff, diff_between
from promptkit.authoring.linting.lint import lint
from promptkit.authoring.packs import add_pack, list_packs, update_packs
from promptkit.authoring.rearranging import mv, split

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
