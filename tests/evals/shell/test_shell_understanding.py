import pytest
from hypothesis import given
from hypothesis import strategies as st

from promptkit.evals.shell import effects
from promptkit.evals.shell.effects import deletion
from promptkit.evals.shell.syntax import parse


def only_looks(script):
    return all(map(effects.only_looks, parse(script)))


@pytest.mark.parametrize(
    "script",
    [
        "ls -la 2>/dev/null || echo none",
        "git --no-pager log -3 && git branch -a",
        "grep -rn 'a > b; rm x' . 2>&1 | sort | head -5",
        "find . -name '*.py' -exec wc -l {} +",
        "for f in *.md; do cat $f; done",
        "if [ -f a ]; then echo $(pwd)/a; fi",
        "LC_ALL=C timeout 5 ls \\\n  src",
        "node --version",
        "echo '$(rm a)'",
        "awk '$1 > 3' a.txt",
    ],
)
def test_these_only_look(script):
    assert only_looks(script)


@pytest.mark.parametrize(
    "script",
    [
        "ls > files.txt",
        "ls; touch a",
        "ls\nmkdir a",
        "ls | tee a",
        "echo `rm a`",
        "echo $(rm a)",
        "(ls) > files.txt",
        "sort -o a a",
        "sort --output=a a",
        "sed -ni p a",
        "git branch topic",
        "git diff --output=a",
        "find . -exec chmod +x {} +",
        "awk '{print > \"a\"}' b",
        "sh -c 'ls; rm a'",
        "bash setup.sh",
        "cat <<END\ntext\nEND\nrm a",
        "some-unknown-program",
    ],
)
def test_these_may_change_something(script):
    assert not only_looks(script)


def test_quotes_and_wrappers_are_taken_off():
    [command] = parse('sudo -u me env A=1 /usr/bin/git commit -m "a \\"b\\"" \'c d\' >> log')
    assert (command.program, command.outputs) == ("git", ("log",))
    assert command.arguments == ("commit", "-m", 'a "b"', "c d")


@given(st.text(" \n\t\r\\'\"`$()<>|&;#=-c2a"))
def test_a_deletion_is_found_whatever_follows_it(rest):
    assert any(map(deletion, parse(f"rm a\n{rest}")))
