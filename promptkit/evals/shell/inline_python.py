"""Whether a short Python program, such as agents pipe JSON through, only reads and prints."""

import ast
import warnings

from promptkit.evals.shell.commands import word_set

_LONGEST = 20_000
_MODULES = word_set(
    "json sys re math string textwrap collections itertools functools datetime time base64 hashlib "
    "statistics csv pprint tomllib yaml glob os os.path pathlib urllib.parse difflib struct "
    "zlib binascii copy decimal fractions random unicodedata html fnmatch ast shlex uuid heapq "
    "bisect calendar tomli"
)
# Of these modules, only the names given are harmless.
_PARTLY = {
    "os": word_set("path listdir walk getcwd environ getenv stat sep"),
    "sys": word_set("stdin stdout stderr argv exit version version_info platform executable path"),
    "yaml": word_set("safe_load safe_load_all safe_dump dump"),
}
_UNSEEN = word_set(
    "exec eval compile getattr setattr globals locals vars breakpoint __import__ __builtins__"
)
_CHANGING_METHODS = word_set(
    "write_text write_bytes unlink rmdir mkdir touch rename chmod lchmod symlink_to hardlink_to "
    "copy_into move move_into os sys"
)


def python_only_reads(code: str) -> bool:
    """True only if all that it imports is known, and it opens files for nothing but reading."""
    if len(code) > _LONGEST:
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    # `open` and the modules above may stand only where their use can be judged.
    judged = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    judged |= {node.func for node in nodes if isinstance(node, ast.Call)}
    return all(_is_harmless(node, node in judged) for node in nodes)


def _is_harmless(node: ast.AST, is_judged: bool) -> bool:
    match node:
        case ast.Import(names):
            return all(n.name in _MODULES and not (n.asname and n.name in _PARTLY) for n in names)
        case ast.ImportFrom(module, names):
            if any(n.name.startswith("_") for n in names):
                return False
            allowed = _PARTLY.get(module or "")
            return module in _MODULES and all(not allowed or n.name in allowed for n in names)
        case ast.Name(name):
            return name not in _UNSEEN and (is_judged or name not in (*_PARTLY, "open"))
        case ast.Attribute(ast.Name(module), name) if module in _PARTLY:
            return name in _PARTLY[module]
        case ast.Attribute(_, name):
            return name == "__name__" or not (name in _CHANGING_METHODS or name.startswith("_"))
        case ast.Call(ast.Name("open"), [_, *modes]) | ast.Call(ast.Attribute(_, "open"), modes):
            given = [*modes[:1], *(k.value for k in node.keywords if k.arg in ("mode", None))]
            return all(isinstance(m, ast.Constant) and m.value in ("r", "rb", "rt") for m in given)
        case ast.Call(ast.Name("open")) | ast.Call(ast.Attribute(_, "replace" | "copy"), [_]):
            # With one argument, those two methods are a path's.
            return False
    return True
