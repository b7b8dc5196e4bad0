"""A real prompt gives its published bytes, however it is asked for."""

import hashlib

import pytest

import promptkit

from support import ALTIMATE_SHA256, Folder


def test_the_library_gives_the_published_bytes(altimate):
    builder = promptkit.load("builder", root=altimate.path)
    assert (builder.size, builder.sha256) == (14_773, ALTIMATE_SHA256)
    assert promptkit.load("data-qa", root=altimate.path).size == 7_163


@pytest.mark.parametrize(
    "environment",
    [{}, {"LC_ALL": "C"}, {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONIOENCODING": "ascii"}],
)
@pytest.mark.parametrize(("place", "root"), [("work/fragments", ()), ("x", ("--root", "../work"))])
def test_so_does_the_command_line_from_anywhere(altimate, tmp_path, environment, place, root):
    here = Folder(tmp_path / place)
    builder, qa = (
        here.python("-m", "promptkit", "assemble", name, *root, HOME=str(here.path), **environment)
        for name in ("builder", "data-qa")
    )
    assert hashlib.sha256(builder.data).hexdigest() == ALTIMATE_SHA256
    assert (len(qa.data), qa.err) == (7_163, "")


def test_one_byte_fails_only_the_prompt_that_has_it(altimate):
    altimate.append("fragments/packs/sql-guard.txt", "x")
    result = altimate.cli("pin", "verify")
    assert result.code == 1
    assert "packs/sql-guard was changed" in result.out
    assert "in builder\n" in result.out
    assert promptkit.load("data-qa", root=altimate.path).size == 7_163
