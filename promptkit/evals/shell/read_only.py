"""Which commands are read-only, and which run checks. An unknown program may do anything."""

import re
from collections.abc import Callable

from promptkit.evals.shell.commands import (
    INTERPRETERS,
    SEARCHERS,
    SHELLS,
    VIEWERS,
    Command,
    files_written,
    read_find,
    word_set,
)
from promptkit.evals.shell.inline_programs import (
    curl_only_reads,
    javascript_only_reads,
    only_gets,
    python_only_reads,
    redis_only_reads,
    sql_only_reads,
    wget_only_reads,
)

# These may hand a flag on to the program or script that they start.
_RUN_ANYTHING = INTERPRETERS | SHELLS | word_set("just task mise yarn pnpm bun deno watch wsl")
_RUNNING = word_set("run exec x dlx")
# On macOS, these take a flag after an operand for one more operand.
_FILE_PROGRAMS = word_set("rm rmdir unlink mv cp ln mkdir touch chmod chown kill")
_SUBCOMMAND = re.compile(r"[a-z][\w:-]*")


def may_inquire(command: Command) -> bool:
    """Whether it has the form of an inquiry. Only the program can tell that it is one."""
    *words, last = command.arguments or [""]
    if command.guessed or any(word.startswith("-") and word != "-m" for word in words):
        return False
    return last in ("--help", "--version", "-h") or (not words and last in ("help", "version"))


def inquires(command: Command) -> bool:
    """Whether an installed program is sure to print its help or version, and do no more."""
    *words, last = command.arguments or [""]
    program = command.program.rstrip("0123456789.")
    if last not in ("--help", "--version") and (program, last) != ("git", "-h"):
        return False
    if not words:
        return True
    # After more words, `--version` may be the version to install.
    if len(words) > 1 and last != "--help":
        return False
    starts_another = program in _RUN_ANYTHING or not _RUNNING.isdisjoint(words[:-1])
    is_plain = all(map(_SUBCOMMAND.fullmatch, words)) and program not in _FILE_PROGRAMS
    return is_plain and not starts_another


TASK_RUNNERS = word_set(
    "npm pnpm yarn bun deno make just mise task rake nx turbo cargo go mvn mvnw gradle gradlew "
    "dotnet swift mix dbt ruff biome"
)

DATABASES = word_set("psql mysql mariadb sqlite3 duckdb bq snowsql clickhouse-client")

SCOPING_OPTIONS = ("-n", "--namespace", "--context", "-R", "--repo", "--filter", "--prefix")
"""Their values may stand before a subcommand."""

_LOOKERS = (
    VIEWERS
    | SEARCHERS
    | word_set(
        "ls pwd cd pushd popd echo printf wc stat file du df which whereis type whoami id uname "
        "printenv ps pgrep lsof free uptime nproc arch sw_vers diff cmp comm cut tr uniq column "
        "paste join fold rev tac expand jq basename dirname realpath readlink test [ true false : "
        "sleep wait seq expr bc md5 md5sum shasum sha1sum sha256sum cksum od hexdump strings zcat "
        "zgrep cloc tokei dig nslookup man for set unset export local declare read break continue "
        "exit return shift ping host whois traceroute netstat ss uuidgen cal groups locale mdfind "
        "locate getent otool ldd nm pg_isready lsblk lscpu lsb_release vm_stat vmstat pidof pstree "
        "who readelf objdump pg_lsclusters zipinfo bzcat xzcat sha512sum tput tty"
    )
)
# Programs that look unless they have one of these short or long options.
_WRITING_OPTIONS = {
    "sort": ("o", "--compress-program"),
    "tree": ("o",),
    "base64": ("o",),
    "tee": ("",),
    "yq": ("is", "--inplace", "--in-place", "--split-exp"),
    "date": ("s", "--set"),
    "fd": ("xX", "--exec", "--exec-batch"),
    "gofmt": ("w",),
    "journalctl": ("", "--rotate", "--flush", "--vacuum-size", "--vacuum-time", "--vacuum-files"),
}
# Listing, or extracting to standard output. Any other mode ignores -O, and writes.
_TAR_LOOKS = re.compile(r"-?[zjJv]*t|--list|-?(?=[zjJvO]*x)[xzjJv]*O")
_NPM = (
    "ls|list|view|info|show|outdated|why|explain|search|root|bin|prefix|whoami|audit$"
    "|config (?:get|list)|pkg get|(?:owner|dist-tag) ls|pm (?:ls|bin|view)"
)
# What the operands of a program with subcommands start with, when it only looks.
_SUBCOMMANDS = {
    program: re.compile(f"(?:{pattern})(?: |$)")
    for programs, pattern in {
        "npm pnpm yarn bun": _NPM,
        "pip pip3": "list|show|freeze|check|index versions",
        "uv": "tree|pip (?:list|show|freeze)|(?:tool|python) list",
        "brew apt apt-cache snap": "list|info|show|search|policy|services (?:list|info)",
        "gem pipx conda": "list|info|env list",
        "bd": "show|list|ready|blocked|search|stats|dep (?:tree|list|cycles)",
        "go": "version|doc|list|env|help|mod (?:graph|why)",
        "cargo": "tree|metadata|search",
        "mise": "ls|list|current|which|where|doctor|version|tasks(?: ls| info|$)",
        "docker podman": "ps|images|logs|inspect|version|info|"
        r"(?:[a-z]+|compose \S+\.ya?ml) (?:ls|ps|logs|inspect)",
        "kubectl": "get|describe|logs|top|explain|version",
        "helm": "list|status|get|history",
        "systemctl": "status|is-active|is-enabled|list-units|list-timers|cat|show",
        "service": r"\S+ status$",
        "launchctl": "list|print",
        "supervisorctl ufw pg_ctl": "status$",
        "mysqladmin": "(?:ping|status|version|processlist)$",
        "ollama": "list|ls|ps|show",
        "rustup": "(?:toolchain|target|component) list",
        "terraform": "show|output|version|state (?:list|show)",
        "aws": r"s3 ls|\S+ (?:describe|list)-\S+|(?!s3api)\S+ get-\S+",
        "gh glab": r"status|search|version|(?!api )\S+ (?:view|list|ls|diff|status|checks|watch)",
    }.items()
    for program in programs.split()
}
_GIT_LOOKS = word_set(
    "status log diff show blame annotate grep ls-files ls-tree ls-remote rev-parse rev-list "
    "describe shortlog cat-file check-ignore check-attr merge-base for-each-ref show-ref name-rev "
    "show-branch diff-tree diff-index diff-files range-diff cherry count-objects whatchanged "
    "merge-tree verify-commit verify-pack check-ref-format var version help"
)
_GIT_LISTS = re.compile(
    r"(?:stash (?:list|show)|worktree list|notes (?:list|show)|submodule status|lfs ls-files"
    r"|remote(?: -v| --verbose)?(?:$| show| get-url)|reflog(?! expire| delete| drop))(?: |$)"
)
_GIT_FILTERS = ("--list", "--contains", "--no-contains", "--merged", "--no-merged", "--points-at")
_GIT_MOVES = ("--delete", "--move", "--copy", "--set-upstream-to", "--unset-upstream")
_TOOLCHAINS = INTERPRETERS | word_set("npm pnpm bun java rustc cargo php docker")
_INSTALLED = re.compile(
    r"(?:^/s?bin|^/(?:usr|opt|snap|nix|run|Library|Applications)/(?:.*/)?s?bin|node_modules/\.bin"
    r"|(?:^|/)(?:\.(?:local|cargo|bun|deno|docker|venv)|v?env|go)/bin"
    r"|/\.(?:nvm|pyenv)/.*)/[^/]+$"
)
_SCRIPT_SUFFIXES = (".py", ".sh", ".js", ".mjs", ".ts", ".rb", ".ps1")
_AWK_WRITES = re.compile(r"system|inplace|getline|print[^;{}]{0,80}[>|]")
_SED_WRITES = re.compile(r"(?:^|[;{\d$/])\s?[gip]{0,3}(?:[wW] \S|e(?: |$))")

_CHECKERS = word_set(
    "pytest unittest jest vitest mocha rspec phpunit tox mypy pyright eslint flake8 pylint tsc "
    "golangci-lint staticcheck gotestsum shellcheck rubocop ctest"
)
_CHECK_TASKS = re.compile(r"(?:tests?|lint|check|type-?check|vet|clippy|build|compile)(?:[:_-]|$)")


def is_read_only(command: Command) -> bool:
    """Whether the command is sure to change nothing."""
    program = command.program
    if command.guessed or files_written(command) or _is_projects_own(command):
        return False
    if inquires(command):
        return True
    if program in _TOOLCHAINS and command.arguments in (("-v",), ("-V",), ("-version",)):
        return (program, *command.arguments) not in (("python", "-v"), ("python3", "-v"))
    if judge := _JUDGES.get(program.rstrip("0123456789.")):
        return judge(command)
    if command.has_option("", "--output", "--pre") and program not in _SUBCOMMANDS:
        return False
    if program in _LOOKERS or not program:
        return True
    if program in _WRITING_OPTIONS:
        return not command.has_option(*_WRITING_OPTIONS[program])
    return _subcommand_looks(command)


def is_check(command: Command) -> bool:
    """Whether it runs tests, a linter or a build, which is how a failure is looked into."""
    if command.has_option("", "--fix", "--write", "--update-snapshot", "--updateSnapshot", "-u"):
        return False
    operands = command.operands
    if command.program in INTERPRETERS and command.arguments[:1] == ("-m",):
        return bool(operands) and operands[0] in _CHECKERS
    if command.program == "node":
        return "--test" in command.arguments
    if command.program in TASK_RUNNERS:
        named = command.without(*SCOPING_OPTIONS).operands
        task = next((operand for operand in named if operand not in ("run", "exec")), "")
        return task in _CHECKERS or (bool(_CHECK_TASKS.match(task)) and "fix" not in task)
    return command.program in _CHECKERS and operands[:1] != ["fmt"]


def is_test_script(command: Command) -> bool:
    """Whether the command runs a script with "test" in its name, which may do anything."""
    is_interpreted = command.program in INTERPRETERS or command.program in SHELLS
    script = next(iter(command.operands), "") if is_interpreted else command.program
    return "." in script and "test" in re.split(r"s?[\W_]", script)


def _is_projects_own(command: Command) -> bool:
    """Whether the program may be a script, or lies outside the folders that installers use."""
    if command.program_file:
        return not _INSTALLED.search(command.program_file)
    return command.program.endswith(_SCRIPT_SUFFIXES) or "$" in command.program


def _subcommand_looks(command: Command) -> bool:
    if command.program not in _SUBCOMMANDS:
        return False
    if command.program == "go" and command.has_option("", "-w", "-u") and "env" in command.operands:
        return False
    said = " ".join(command.without(*SCOPING_OPTIONS).operands)
    asks_for_help = command.arguments[-1:] == ("--help",) and not re.match("run|exec", said)
    return asks_for_help or bool(_SUBCOMMANDS[command.program].match(said))


def _git(command: Command) -> bool:
    git = command.subcommand()
    if inquires(Command("git", (git.program, *git.arguments))):
        return True
    if git.has_option("", "--output", "--open-files-in-pager"):
        return False
    match git.program:
        case "branch" | "tag":
            named = git.without("--sort", "--format").operands
            lists = not named or git.has_option("l", *_GIT_FILTERS)
            return lists and not git.has_option("dDmMcCu", *_GIT_MOVES)
        case "config":
            if git.has_option("e", "--unset", "--unset-all", "--edit", "--remove-section"):
                return False
            named = git.without("-f", "--file").operands
            asks = git.has_option("l", "--get", "--get-all", "--get-regexp", "--list")
            return asks or named[:1] in (["get"], ["list"]) or (len(named) == 1 and "." in named[0])
        case "symbolic-ref":
            return len(git.operands) == 1 and not git.has_option("d", "--delete")
        case "fsck":
            return not any(word.startswith("--l") for word in git.arguments)  # --lost-found
        case "clean" | "add" | "rm" | "push":
            return git.has_option("n", "--dry-run")
    listed = _GIT_LISTS.match(" ".join((git.program, *git.arguments)))
    return git.program in _GIT_LOOKS or bool(listed)


def _gh(command: Command) -> bool:
    if command.operands[:1] != ["api"]:
        return _subcommand_looks(command)
    if "graphql" in command.operands:
        text = " ".join(command.arguments)
        return bool(re.search(r"query=\s*+(?:query\b|\{)", text)) and "mutation" not in text
    # A field turns the request into a POST, unless a method is given.
    methods = command.values("-X", "--method")
    sends = command.has_option("fF", "--field", "--raw-field", "--input")
    return only_gets(methods) and (bool(methods) or not sends)


def _find(command: Command) -> bool:
    search = read_find(command)
    return not (search.deletes or search.writes) and all(map(is_read_only, search.runs))


def _python(command: Command) -> bool:
    match command.arguments:
        case ["-m", "json.tool", *_]:
            return len(command.without("--indent").operands) <= 2
        case ["-m", "pip", *rest]:
            return is_read_only(Command("pip", tuple(rest)))
        case ["-m", module, *rest] if module in _CHECKERS:
            return inquires(Command(module, tuple(rest)))
        case ["-c", code, *_]:
            return python_only_reads(code)
        case [] | ["-", *_]:
            return bool(command.stdin) and python_only_reads(command.stdin)
    return False


def _javascript(command: Command) -> bool:
    match [word for word in command.arguments if not word.startswith("--input-type=")]:
        case ["-e" | "-p" | "--eval" | "--print", code, *rest]:
            # A further option, such as --require, could load other code.
            has_options = any(word.startswith("-") for word in rest)
            return not has_options and javascript_only_reads(code)
        case [] | ["-"]:
            return bool(command.stdin) and javascript_only_reads(command.stdin)
    return _subcommand_looks(command)


def _awk(command: Command) -> bool:
    # A ">" or a "|" inside a string redirects nothing.
    scripts = (re.sub(r'"(?:[^"\\]|\\.)*+"', '""', word) for word in command.arguments)
    return not (command.has_option("", "-f") or any(map(_AWK_WRITES.search, scripts)))


def _tmux(command: Command) -> bool:
    # A ";" starts another command, and "#(" in a format runs one.
    if any(word.endswith(";") or "#(" in word for word in command.arguments):
        return False
    tmux = command.without("-L").subcommand()
    if tmux.program in ("capture-pane", "display-message"):
        return tmux.has_option("p")
    return tmux.program in ("ls", "has-session") or tmux.program.startswith("list-")


def _sed(command: Command) -> bool:
    scripts = command.values("-e", "--expression") or command.operands[:1]
    edits = command.has_option("if", "--in-place", "--file")
    return not edits and not any(map(_SED_WRITES.search, scripts))


_JUDGES: dict[str, Callable[[Command], bool]] = {
    "git": _git,
    "gh": _gh,
    "curl": curl_only_reads,
    "wget": wget_only_reads,
    "redis-cli": redis_only_reads,
    "find": _find,
    "python": _python,
    "node": _javascript,
    "bun": _javascript,
    "sed": _sed,
    **dict.fromkeys(("psql", "mysql", "mariadb", "sqlite", "duckdb"), sql_only_reads),
    "bash": lambda bash: bash.arguments[:1] == ("-n",),
    "hostname": lambda hostname: not hostname.operands,
    "awk": _awk,
    "tmux": _tmux,
    "nc": lambda nc: nc.has_option("z") and not nc.has_option("lec"),
    "mount": lambda mount: not mount.arguments,
    "history": lambda history: all(map(str.isdigit, history.arguments)),
    "dpkg": lambda dpkg: dpkg.arguments[:1] in (("-l",), ("-L",), ("-s",), ("-S",)),
    "ssh-add": lambda ssh_add: ssh_add.arguments in (("-l",), ("-L",)),
    "ssh-keygen": lambda keygen: keygen.arguments[:-1] in (("-lf",), ("-l", "-f")),
    "nginx": lambda nginx: nginx.arguments in (("-t",), ("-T",), ("-v",), ("-V",)),
    "crontab": lambda crontab: crontab.without("-u").arguments == ("-l",),
    "command": lambda command: command.has_option("vV"),
    "xxd": lambda xxd: len(xxd.without("-l", "-s", "-c", "-g").operands) <= 1,
    "unzip": lambda unzip: unzip.has_option("lp"),
    "tar": lambda tar: bool(_TAR_LOOKS.match(" ".join(tar.arguments))),
}
