"""Whether a program or a query that is given on the command line only reads.

It is searched, not parsed. So its strings are held to the same rules as its code, which can only
make a harmless program count as an action.
"""

import ast
import re
import warnings

from promptkit.evals.shell.commands import Command, word_set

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


# Further down, "--" may stand inside a string.
_OPENING_COMMENTS = re.compile(r"\A(?:\s*+-- [^\r\n]*+)++")
_SQL_ASKS = re.compile(
    r"(?i)(?:explain\s++(?:(?:analyze|verbose|query plan)\s++)*+)?(?:select|with|show|describe)\b"
    r"|(?:\\[dl]|\.tables|\.schema|\.indexes).*$|pragma table_info\(\w++\)$"
)
_SQL_CHANGES = re.compile(r"(?i)\b(?:into|insert|update|delete|merge)\b|\\[!gio]")
# Any other function may change something.
_SQL_FUNCTIONS = word_set(
    "in as from join where and or not on exists over select filter any using by when then "
    "count sum avg min max round abs floor ceil length lower upper substr substring left right "
    "trim concat coalesce nullif greatest least cast date datetime now to_timestamp to_char "
    "date_trunc extract strftime json_extract string_agg array_agg group_concat row_number rank "
    "julianday unixepoch ifnull iif instr printf typeof total hex json_each json_array_length "
    "jsonb_array_length jsonb_pretty lag lead case else having values date_part age split_part "
    "version current_database table_info pg_size_pretty pg_database_size pg_relation_size "
    "pg_total_relation_size st_point st_makepoint st_makeenvelope st_setsrid st_expand st_dwithin "
    "st_distance st_intersects st_contains st_astext st_x st_y"
)

_REDIS_VALUED = ("-h", "-p", "-a", "-n", "-u", "-s", "--user", "--pass")
_REDIS_FLAGS = word_set("-c --raw --no-raw --json --csv --tls --no-auth-warning")
_REDIS_ASKS = re.compile(
    r"(?i)(?:ping|info|dbsize|time|role|keys|scan|exists|type|p?ttl|m?get|strlen|hm?get|hgetall"
    r"|hkeys|hlen|llen|lrange|smembers|scard|zrange|zcard|xlen|xrange|config get|client list"
    r"|module list|slowlog get|memory usage|cluster (?:info|nodes))(?: |$)"
)

_CURL_DATA = ("d", "--data", "--data-raw", "--data-binary", "--data-urlencode", "--data-ascii")
_CURL_SENDS_OR_SAVES = (
    *("FTOJcK", "--json", "--form", "--form-string", "--upload-file", "--remote-name"),
    *("--remote-name-all", "--cookie-jar", "--config"),
)
_CURL_GET = re.compile(r"--get|-[fikLsSv]*+G[fikLsSv]*+")
_WGET_VALUED = ("--header", "--timeout", "--tries", "--user-agent", "-T", "-t", "-U")
_WGET_FLAGS = re.compile(
    r"-[qS]*+(?:O(?:-|/dev/null)?)?|-nv|--(?:quiet|spider|server-response|no-check-certificate)"
    r"|--(?:header|timeout|tries|user-agent|output-document)=.*"
)
_UNSAVED = ("-", "/dev/null")


def sql_only_reads(client: Command) -> bool:
    if client.program == "sqlite3":
        scripts = client.operands[1:]
    elif client.program == "duckdb":
        scripts = [*client.values("-c", "-s"), *client.without("-c", "-s").operands[1:]]
    else:
        scripts = client.values("-c", "--command", "-e", "--execute")
    script = ";".join(_OPENING_COMMENTS.sub("", each) for each in (*scripts, client.stdin))
    statements = [statement.strip() for statement in script.split(";") if statement.strip()]
    if client.has_option("", "-f", "--file", "-o", "-init", "-cmd") or not statements:
        return False
    calls = {name.lower() for name in re.findall(r"\b(\w++)\s*+\(", script)}
    is_plain = calls <= _SQL_FUNCTIONS and not _SQL_CHANGES.search(script)
    return is_plain and all(map(_SQL_ASKS.match, statements))


def redis_request(client: Command) -> list[str]:
    """The words that redis-cli sends. An option that is not known stays in front of them."""
    words = client.arguments
    index = 0
    while index < len(words) and (words[index] in _REDIS_FLAGS or words[index] in _REDIS_VALUED):
        index += 2 if words[index] in _REDIS_VALUED else 1
    return list(words[index:])


def redis_only_reads(client: Command) -> bool:
    return bool(_REDIS_ASKS.match(" ".join(redis_request(client))))


def curl_only_reads(curl: Command) -> bool:
    # -G moves the data into the address, for the requests up to a --next.
    is_query = any(map(_CURL_GET.fullmatch, curl.arguments))
    is_query &= {"--next", "-:", "--no-get"}.isdisjoint(curl.arguments)
    return (
        only_gets(curl.values("-X", "--request"))
        and (is_query or not curl.has_option(*_CURL_DATA))
        and not curl.has_option(*_CURL_SENDS_OR_SAVES)
        and all(path in _UNSAVED for path in curl.values("-o", "--output", "-D", "--dump-header"))
    )


def wget_only_reads(wget: Command) -> bool:
    plain = wget.without(*_WGET_VALUED)
    saved = plain.values("-O", "--output-document")
    return (
        (bool(saved) or "--spider" in plain.arguments)
        and all(path in _UNSAVED for path in saved)
        and all(_WGET_FLAGS.fullmatch(word) for word in plain.arguments if word.startswith("-"))
    )


def only_gets(methods: list[str]) -> bool:
    return all(method.upper() in ("GET", "HEAD") for method in methods)
