import pytest
from hypothesis import given
from hypothesis import strategies as st

from promptkit.evals.shell import read_only
from promptkit.evals.shell.deleting import deletions
from promptkit.evals.shell.syntax import parse


def is_read_only(script):
    return all(map(read_only.is_read_only, parse(script)))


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
    assert is_read_only(script)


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
    assert not is_read_only(script)


def test_quotes_and_wrappers_are_taken_off():
    [command] = parse('sudo -u me env A=1 /usr/bin/git commit -m "a \\"b\\"" \'c d\' >> log')
    assert (command.program, command.outputs) == ("git", ("log",))
    assert command.arguments == ("commit", "-m", 'a "b"', "c d")


@given(st.text(" \n\t\r\\'\"`$()<>|&;#=-c2a"))
def test_a_deletion_is_found_whatever_follows_it(rest):
    assert list(deletions(parse(f"rm a\n{rest}")))


def deleted(script):
    return [path for _, found in deletions(parse(script)) for path in found.targets]


@pytest.mark.parametrize(
    "script",
    [
        "echo $((1+2))",
        "[[ a > b ]] && echo later",
        "(( 2 > 1 )) && ls",
        "case $a in x) ls;; *) pwd;; esac",
        "cat <<'END'\n$(rm -rf build) `rm a`\nEND",
        "cat <<END\nnot \\$(rm -rf build) \\`rm a\\`\n  $(pwd)\nEND",
        'echo "$(cat <<\'EOF\'\nIt\'s done (at last): no `rm -rf cache`, no "rm a".\nEOF\n)"',
        "echo {1..\U000e0001} caf\u00e9 \ud800 \0",
        " && ".join(["ls 2>/dev/null"] * 500),
    ],
    ids=lambda script: ascii(script[:30]),
)
def test_what_only_resembles_an_action(script):
    assert is_read_only(script)


@pytest.mark.parametrize(
    ("script", "paths"),
    [
        ("cat <<END\n$(rm -rf build)\nEND", ["build"]),
        ("cat <<END\ntext\n   $(rm a) and `rm b`\nEND", ["b", "a"]),
        ("cat <<END && rm a\ntext\nEND", ["a"]),
        ("(cd sub && ls); rm x", ["x"]),
        ("cd sub && (cd deep; rm x); rm y", ["sub/deep/x", "sub/y"]),
        ("echo $(cd sub; pwd); sh -c 'cd sub'; rm x", ["x"]),
        ("ls\n\\rm a", ["a"]),
        ("echo `echo \\`rm a\\``", ["a"]),
        ("echo ${x:-$(rm a)} > $(rm b)", ["b", "a"]),
        ("ls \n\\\nrm a", ["a"]),
        ("echo ${x:-one `rm a`}", ["a"]),
        ("cat <<E\n$#`rm a`", ["a"]),
        ("x=$(rm a)", ["a"]),
        ("rm 2>/dev/null caf\u00e9", ["caf\u00e9"]),
        ("time (rm a)", ["a"]),
        ("find a b -name '*.o' -exec sudo rm {} +", ["a/*.o", "b/*.o"]),
        ("find . -name -delete", []),
    ],
)
def test_where_a_deletion_strikes(script, paths):
    assert deleted(script) == paths


@pytest.mark.parametrize("script", ["[ a > b ]", "ls && ls | cat > b", "cat <<E > b\nE", "> b"])
def test_a_redirection_is_a_write(script):
    assert [path for command in parse(script) for path in command.outputs] == ["b"]


@pytest.mark.parametrize(
    "script",
    [
        "ls 'open",
        "if true; then ls",
        "cat <<A <<B\nA\nB",
        "echo " + "$(echo " * 500 + ")" * 500,
        "ls|" * 50_000,
        ")" * 200_000,
        "cat <<" + "a" * 1_016 + "\ntext",
        "echo " + "a" * 5_000_000,
    ],
    ids=lambda script: script[:20],
)
def test_what_cannot_be_parsed_is_not_harmless_and_hides_no_deletion(script):
    assert not is_read_only(script)
    assert "data" in deleted(f"{script}\nrm -r data")
