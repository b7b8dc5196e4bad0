"""`init`, and the example project that it writes."""

import os

import promptkit

from support import CHECKOUT, Folder


def test_the_repository_itself_verifies():
    result = promptkit.Project.open(CHECKOUT).verify()
    assert result.ok, result


def test_data_qa_is_builder_less_its_build_and_guard_packs(example):
    builder, qa = (promptkit.load(name, root=example.path) for name in (None, "data-qa"))
    kept = [p for p in builder.parts if not p.name.startswith(("packs/build", "packs/sql-guard"))]
    assert (builder.name, list(qa.parts)) == ("builder", kept)
    assert qa.settings == builder.settings
    assert "opt-in: PROMPTKIT_DATA_QA_PROFILE" in example.ok("list").out


def test_list_ends_by_saying_how_many_prompts_have_drifted(example):
    assert example.ok("list").err == ""
    example.append("profiles/builder/llama.md", "More.\n")
    assert example.ok("list").err.startswith("Not pinned as they stand: 1 of 6 prompts.")


def test_init_overwrites_nothing(folder):
    mine = {"fragments/core.md": "Mine\n", "profiles/.gitattributes": "* binary\n"}
    assert "Left as they were: fragments/core.md" in folder.write(mine).ok("init").err
    assert {name: folder.read(name) for name in mine} == mine
    before = folder.snapshot()
    folder.ok("init")
    assert folder.snapshot() == before


def test_init_adds_no_example_to_a_project_with_its_own_profiles(project):
    before = project.snapshot()
    assert "example was left out" in project.ok("init").err
    assert project.snapshot() == before


def test_bare_writes_the_layout_only(folder):
    folder.ok("init", "--bare", "new/project")
    project = Folder(folder / "new/project")
    assert sorted(project.snapshot()) == [
        *("fragments/.gitattributes", "fragments/.prettierrc", "pins/.gitattributes"),
        *("profiles/.gitattributes", "profiles/.prettierrc"),
    ]
    assert "No profiles yet" in project.ok("list").err


def test_bytecode_in_the_installed_example_is_not_copied(example, tmp_path, monkeypatch):
    example.write({"evals/__pycache__/sql_server.cpython-311.pyc": b"\0"})
    monkeypatch.setattr("promptkit.authoring.editing.scaffold._example_root", lambda: example.path)
    written = Folder(tmp_path / "new").ok("init").out
    assert ("sql_server.py" in written, "__pycache__" in written) == (True, False)


def test_a_folder_that_cannot_be_made(folder):
    result = folder.write({"file": ""}).cli("init", "file")
    assert result.code == 2
    assert "cannot" in result.err


def test_assemble_writes_a_file_but_never_a_source(example):
    assert example.ok("assemble", "-o", "out/prompt.txt").out == ""
    assert example.read("out/prompt.txt") == example.ok("assemble", "--json").json["text"]
    assert example.cli("assemble", "-o", "fragments/core.md").code == 2
    example.ok("pin", "verify")


def test_version(folder):
    assert (
        folder.python("-m", "promptkit", "--version").out == f"promptkit {promptkit.__version__}\n"
    )


def test_assemble_writes_into_a_pipe_and_does_not_replace_it(example):
    os.mkfifo(example / "pipe")
    with open(os.open(example / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        example.ok("assemble", "-o", "pipe")
        assert pipe.read() == example.ok("assemble", "-o", "-").data
    assert (example / "pipe").is_fifo()
