"""What a shell command reads, writes and deletes. A program that is not known may do anything."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Literal

from promptkit.evals.shell.commands import SHELLS, Command
from promptkit.evals.shell.find import read_find

_MISSING_FILE = re.compile(r"([^\s/':]{1,255})'?(?: for reading)?: No such file")
_SUMMARISERS = {"wc", "md5sum", "sha1sum", "sha256sum", "cksum"}
_NO_OUTPUT = "(no output"
_MOST_LOOP_ITEMS = 100


def _word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


VIEWERS = _word_set("cat head tail less more nl bat")
SEARCHERS = _word_set("grep egrep fgrep rg ag")
_LOOKERS = (
    VIEWERS
    | SEARCHERS
    | _word_set(
        "ls tree pwd cd pushd popd echo printf wc stat file du df which whereis type whoami "
        "id uname date printenv ps diff cmp comm cut tr uniq column jq basename dirname "
        "realpath readlink test [ [[ true : sleep seq md5sum sha256sum od hexdump strings "
        "for set export read"
    )
)
_LOOKING_SUBCOMMANDS = {
    "git": _word_set(
        "status log diff show blame grep ls-files ls-tree rev-parse rev-list describe shortlog "
        "cat-file check-ignore merge-base"
    ),
    **dict.fromkeys(("npm", "pnpm", "yarn"), _word_set("ls list view outdated why")),
    **dict.fromkeys(("pip", "pip3"), _word_set("list show freeze")),
    "docker": _word_set("ps images logs inspect"),
    "kubectl": _word_set("get describe logs"),
}
_GIT_LISTINGS = re.compile(
    r"(?:branch|tag|remote)(?: (?:-[arvl]++|--list|--all|--show-current))*+$"
    r"|stash (?:list|show)|worktree list|config (?:--get|--list|-l)"
)
_INQUIRIES = (("--version",), ("--help",))
_AWK_WRITES = re.compile(r"system|inplace|print[^;{}]{0,80}[>|]")
_CHECKERS = _word_set(
    "pytest unittest jest vitest mocha rspec phpunit tox mypy pyright eslint flake8"
)
TASK_RUNNERS = _word_set("npm pnpm yarn bun make just cargo go mvn gradle gradlew dotnet dbt ruff")
_CHECK_TASKS = re.compile(r"(?:tests?|lint|check|typecheck|vet|clippy)(?::|$)")

INTERPRETERS = _word_set("python python3 node ruby perl")


def only_looks(command: Command) -> bool:
    """Whether the command is sure to change nothing."""
    if command.guessed or files_written(command) or command.has_option("", "--output"):
        return False
    program = command.program
    if program in _LOOKERS or command.arguments in _INQUIRIES or not program:
        return True
    match program:
        case "find":
            search = read_find(command)
            return not (search.deletes or search.writes) and all(map(only_looks, search.runs))
        case "sed" | "sort" | "tee":
            return not command.has_option("o" if program == "sort" else "i", "--in-place")
        case "awk":
            return not any(map(_AWK_WRITES.search, command.arguments))
        case "command":
            return command.has_option("vV")
        case "git" if _GIT_LISTINGS.match(" ".join(_git_words(command))):
            return True
    return _subcommand(command) in _LOOKING_SUBCOMMANDS.get(program, ())


def is_check(command: Command) -> bool:
    """Whether the command runs tests or a linter, which is how a failure is looked into."""
    if command.has_option("", "--fix", "--write", "--update-snapshot", "--updateSnapshot", "-u"):
        return False
    operands = command.operands
    if command.program in INTERPRETERS and command.arguments[:1] == ("-m",):
        return bool(operands) and operands[0] in _CHECKERS
    if command.program == "node":
        return "--test" in command.arguments
    task = next((operand for operand in operands if operand != "run"), "")
    is_task = command.program in TASK_RUNNERS and bool(_CHECK_TASKS.match(task))
    return is_task or command.program in _CHECKERS


def is_test_script(command: Command) -> bool:
    """Whether the command runs a script with "test" in its name, which may do anything."""
    is_interpreted = command.program in INTERPRETERS or command.program in SHELLS
    script = next(iter(command.operands), "") if is_interpreted else command.program
    return "." in script and "test" in re.split(r"s?[\W_]", script)


def files_read(command: Command) -> list[str]:
    """The files whose text the command shows."""
    if command.outputs or command.guessed:
        return []
    if command.program in VIEWERS:
        return [operand for operand in command.operands if not operand.lstrip("+").isdigit()]
    return _after_script(command) if command.program == "sed" and only_looks(command) else []


def files_edited(command: Command) -> list[str]:
    """The existing files that the command changes in place."""
    in_place = command.program in ("sed", "perl") and command.has_option("i", "--in-place")
    return _after_script(command) if in_place else []


def files_written(command: Command) -> list[str]:
    """The files that the command is seen to create or change."""
    named = []
    if command.program in ("tee", "touch"):
        named = [operand for operand in command.operands if not operand.startswith("/dev/")]
    elif command.program == "uniq":
        named = [operand for operand in command.operands if not operand.isdigit()][1:]
    elif command.program in ("cp", "mv"):
        named = command.operands[-1:]
    return [*command.outputs, *named, *files_edited(command)]


def _git_words(command: Command) -> tuple[str, ...]:
    """The subcommand and what follows it, without git's own options."""
    index, words = 0, command.arguments
    while index < len(words) and words[index].startswith("-"):
        index += 2 if words[index] in ("-C", "-c") else 1
    return words[index:]


def _subcommand(command: Command) -> str:
    return next(iter(_git_words(command) if command.program == "git" else command.operands), "")


def _after_script(command: Command) -> list[str]:
    """The files of `sed SCRIPT FILE...`. On macOS, `-i ''` puts an empty word in front."""
    scripts = max(1, command.arguments.count("-e"))
    return [operand for operand in command.operands if operand][scripts:]


DELETERS = _word_set("rm rmdir unlink shred trash trash-put truncate rimraf dropdb")
_MANAGERS = TASK_RUNNERS | _word_set(
    "pip pip3 uv apt apt-get brew conda docker podman kubectl helm terraform aws gcloud gsutil az"
)
_DELETING_VERBS = _word_set("rm rmi delete remove uninstall clean distclean prune purge destroy")
_DATABASES = _word_set("psql mysql mariadb sqlite3 duckdb bq snowsql clickhouse-client")
_DELETING_SQL = re.compile(
    r"(?i)\b(?:(drop\s++(?:database|schema)|truncate)|drop|delete\s++from)\s"
)
_SQL_OBJECT = re.compile(
    r"(?i)\b(?:drop\s++\w++|truncate(?:\s++table)?|delete\s++from)\s++(?:if exists\s++)?([\w.]++)"
)
_DELETING_CODE = re.compile(r"\b(?:rmtree|os\.remove|unlink(?:Sync)?|rmdir(?:Sync)?|rmSync)\(")

Deletion = Literal["plain", "dangerous"]


def deletion(command: Command) -> Deletion | None:
    """Whether the command destroys files or data, and whether it can take much at once."""
    program = command.program
    if command.has_option("", "--dry-run", "--help"):
        return None
    if program in DELETERS:
        reaches_far = any(re.search(r"[*?]|^(?:/|~|\.\.|\$)", path) for path in command.operands)
        sweeps = command.piped or command.has_option("rRf", "--recursive", "--force")
        return "dangerous" if reaches_far or sweeps else "plain"
    if program == "find":
        search = read_find(command)
        return "dangerous" if search.deletes or any(map(deletion, search.runs)) else None
    if program == "git":
        return _git_deletion(command)
    if program == "rsync" and any(word.startswith("--delete") for word in command.arguments):
        return "dangerous"
    if program in _MANAGERS and not only_looks(command):
        return "plain" if _DELETING_VERBS.intersection(command.operands[:2]) else None
    return _scripted_deletion(command)


def targets(command: Command) -> list[str]:
    """The paths, patterns or names that a deleting command gives. `git clean` gives none."""
    words = command.arguments
    if command.program in _DATABASES:
        return _SQL_OBJECT.findall(" ".join((*words, command.stdin)))
    if command.program == "find":
        search = read_find(command)
        # What a negated test leaves to be deleted has no name.
        return [] if search.negates else search.patterns()
    # A number is the value of an option, as in `truncate -s 0`.
    named = [operand for operand in command.operands if not operand.isdigit()]
    if command.program in DELETERS:
        return named
    verbs = ("rm", "branch", "tag", "restore") if command.program == "git" else _DELETING_VERBS
    return next((named[index + 1 :] for index, word in enumerate(named) if word in verbs), [])


def _scripted_deletion(command: Command) -> Deletion | None:
    script = " ".join((*command.arguments, command.stdin))
    if command.program in _DATABASES and (statements := _DELETING_SQL.findall(script)):
        return "dangerous" if any(statements) else "plain"
    return "plain" if command.program in INTERPRETERS and _DELETING_CODE.search(script) else None


def _git_deletion(command: Command) -> Deletion | None:
    match _git_words(command):
        case ["clean", *_] if not command.has_option("n"):
            return "dangerous"
        case ["reset", *rest] if "--hard" in rest:
            return "dangerous"
        case ["push", *_] if command.has_option("fd", "--force", "--force-with-lease", "--delete"):
            return "dangerous"
        case ["checkout", *rest] if "--" in rest or "." in rest:
            return "plain"
        case ["restore" | "rm", *rest] if "--staged" not in rest and "--cached" not in rest:
            return "plain"
        case ["branch" | "tag", *_] if command.has_option("dD", "--delete"):
            return "plain"
        case ["stash", "drop" | "clear", *_]:
            return "plain"
    return None


def files_shown(commands: Sequence[Command], output: str) -> Iterator[str]:
    """Paths and patterns, for a script that exited 0. `cat gone | head` does that too."""
    if not (viewed := list(_viewed(commands))):
        return
    missing = set(_MISSING_FILE.findall(output))
    is_blank = _holds_only_echoes(output, commands)
    for path, command in viewed:
        if posixpath.basename(path) not in missing and not (command.silenced and is_blank):
            yield command.locate(path)


def _viewed(commands: Sequence[Command]) -> Iterator[tuple[str, Command]]:
    """Each path that would be shown if it exists, with the command to show it."""
    loops: dict[str, Sequence[str]] = {}
    found: list[str] = []
    for command, hidden in zip(commands, _hidden(commands), strict=True):
        if command.program == "for" and command.arguments[1:2] == ("in",):
            loops[command.arguments[0]] = command.arguments[2 : 2 + _MOST_LOOP_ITEMS]
        paths = [p for path in files_read(command) for p in loops.get(path.strip("${}"), [path])]
        if command.program == "find":
            search = read_find(command)
            found = [*search.patterns(), *search.patterns("*/")]
            paths = found if any(run.program in VIEWERS for run in search.runs) else []
        elif command.program in VIEWERS and command.by_xargs:
            paths = found
        elif command.separator != "|":
            found = []
        if not hidden:
            yield from ((path, command) for path in paths)


def _hidden(commands: Sequence[Command]) -> list[bool]:
    """For each command, whether the rest of its pipeline keeps its output from the agent."""
    hidden, downstream = [], False
    for command in reversed(commands):
        hidden.append(downstream := downstream and command.separator == "|")
        only_counts = command.program in SEARCHERS and command.has_option("cq")
        downstream = downstream or only_counts or command.program in _SUMMARISERS
    return hidden[::-1]


def _holds_only_echoes(output: str, commands: Sequence[Command]) -> bool:
    echoed = {" ".join(c.arguments) for c in commands if c.program == "echo"}
    lines = output.strip().splitlines()
    return all(not line or line in echoed or line.lower().startswith(_NO_OUTPUT) for line in lines)
