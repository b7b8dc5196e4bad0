"""Commands that ask a program for its help or its version."""

import re

from promptkit.evals.shell.commands import INTERPRETERS, SHELLS, Command, word_set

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
