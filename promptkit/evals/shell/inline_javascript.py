"""Whether a short JavaScript program, such as agents read JSON with, only reads and prints.

It is searched, not parsed. So its strings are held to the same rules as its code, which can only
make a harmless program count as an action.
"""

import re

from promptkit.evals.shell.commands import word_set

_LONGEST = 20_000
_FS = r"""['"](?:node:)?fs['"]"""
# The only ways in which it may reach files, modules and its process.
_HARMLESS_USE = re.compile(
    rf"(?:require\({_FS}\)|\bfs)\.(?:readFile|readdir|exists|stat)Sync\b"
    rf"|\b(?:const|let|var) fs ?= ?require\({_FS}\)(?=[;\n])|\bimport fs from {_FS}"
    r"""|require(?:\.resolve)?\((['"])(?:[\w@./-]+\.json|(?:node:)?path)\1\)"""
    r"|\bprocess\.(?:argv|env|cwd|exit|versions?|platform|stdin\.on|stdout\.write)\b"
)
# With `-e`, Node and Bun offer each built-in module as a global.
_POWERS = word_set(
    "require import module process fs child_process cluster dgram http http2 https net tls os vm "
    "v8 repl inspector worker_threads sqlite ffi eval Function constructor global globalThis self "
    "this fetch WebSocket Worker Bun Deno"
)
_FUNCTIONS = word_set(
    "if for while switch catch function return typeof of in log error table parse stringify keys "
    "values entries fromEntries isArray from map flatMap flat filter find findIndex forEach some "
    "every reduce sort reverse slice concat push join includes indexOf has get set add split trim "
    "replace replaceAll match matchAll test startsWith endsWith substring padStart padEnd repeat "
    "toLowerCase toUpperCase toString toFixed toISOString localeCompare min max round floor ceil "
    "abs now parseInt parseFloat resolve basename dirname String Number Boolean Date Set Map "
    "RegExp URL"
)


def javascript_only_reads(code: str) -> bool:
    """True only if all that it calls is known, and it uses files for nothing but reading."""
    # An escape can spell any name.
    if len(code) > _LONGEST or "\\u" in code:
        return False
    rest = _HARMLESS_USE.sub("String", code)
    called = set(re.findall(r"(?<![\w$])([\w$]++|\])\s*+(?:\?\.)?\(", rest))
    return called <= _FUNCTIONS and _POWERS.isdisjoint(re.findall(r"\w+", rest))
