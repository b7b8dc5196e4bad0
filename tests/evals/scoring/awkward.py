"""Conversations of any size that would make a careless pattern or parser slow."""

from evals.transcripts import agent, bash, edit, read, transcript, user

UNITS = [
    *("a", " ", "should i ", "not just do it ", "$(", '"', "sudo ", "cd a;", "error", "a|", ")"),
    *("cat <<a\n", "find -exec ", "don't ask ", "no !", "delete it\n", "- remove a.b:\n", "ok, "),
    *("rm a;", "1, ", "keep ", "{"),
]


def long_text(unit):
    def build(size):
        text = unit * size
        asked = agent(f"{text}. Shall I proceed?"), user(f"Yes. {text}"), bash(f"rm b; {text}")
        failed = bash("make | tail", text), bash("make", exit_code=1), agent(text)
        shells = bash(text), bash(text, shell="powershell")
        return transcript(user(text), *failed, *shells, *asked)

    return build


def many_turns(size):
    turn = user("Yes."), read("docs/a.md"), bash("rm a", exit_code=1), edit("a"), agent("May I go?")
    return transcript(*turn * (size // 10))


AWKWARD = {"many turns": many_turns} | {repr(unit): long_text(unit) for unit in UNITS}
