"""Whether a client of a database or a web server only asks, and saves nothing."""

import re

from promptkit.evals.shell.commands import Command, word_set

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
