"""`stats` says what a prompt's tokens are spent on, and how it counted them."""

import json
import sys

import pytest
import tiktoken
import tokenizers

import promptkit
from promptkit import authoring

from support import needs_network

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
WORD_TOKENIZER = {
    "version": "1.0",
    "truncation": {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0},
    "added_tokens": [],
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"},
}


def test_estimates_say_so_and_shares_add_up(project):
    (qa,) = authoring.stats("qa", root=project.path).prompts
    assert [(s.name, s.size, s.tokens) for s in qa.shares] == [
        ("core", 39, 10),
        ("packs/finish", 20, 5),
    ]
    assert sum(item.share for item in qa.shares) == pytest.approx(1)
    printed = project.ok("stats", "qa").out
    assert f"33.3%  {'#' * 15}\n" in printed
    assert "estimates" in printed


def test_a_sentence_comes_first(project):
    assert project.ok("stats").out.startswith(
        "The largest of 2 prompts is builder, with 26 tokens."
    )
    sentence = "qa has 15 tokens, and its largest fragment is core, with 10.\n"
    assert project.ok("stats", "qa").out.startswith(sentence)


def test_a_project_without_profiles_gets_no_table(folder):
    folder.ok("init", "--bare")
    assert folder.ok("stats")[1:] == (b"", "No profiles yet. Write one as profiles/NAME.yaml.\n")


def test_the_matrix_shows_which_prompts_have_a_fragment(project):
    rows = [line.split() for line in project.ok("stats").out.split("\n")]
    assert rows[2:5] == [
        ["TOKENS", "builder", "qa"],
        ["core", "10", "10"],
        ["packs/guard", "11", "-"],
    ]


def test_a_tokenizer_file_counts_the_whole_text_despite_its_truncation(project):
    project.write({"tokenizer.json": json.dumps(WORD_TOKENIZER)})
    result = project.ok("stats", "builder", "--tokenizer", "tokenizer.json", "--json").json
    assert result["prompts"][0]["tokens"] == len(project.ok("assemble").out.split())


def test_a_tiktoken_encoding_takes_special_tokens_as_text(project, monkeypatch):
    ranks = {bytes([byte]): byte for byte in range(256)}
    encoding = tiktoken.Encoding(
        "o200k_base", pat_str="(?s).", mergeable_ranks=ranks, special_tokens={"<|endoftext|>": 256}
    )
    monkeypatch.setitem(tiktoken.registry.ENCODINGS, "o200k_base", encoding)
    project.append("fragments/core.md", "<|endoftext|>")
    (qa,) = authoring.stats("qa", tokenizer="o200k_base", root=project.path).prompts
    assert qa.tokens == qa.size


@needs_network
def test_a_hugging_face_total_is_that_tokenizers_count(example):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    tokenizer = tokenizers.Tokenizer.from_pretrained(name).compile()
    (builder,) = example.ok("stats", "builder", "--tokenizer", name, "--json").json["prompts"]
    assert builder["tokens"] == len(tokenizer.encode(promptkit.load(root=example.path).text).ids)


def test_a_tokenizer_that_cannot_be_had(project, monkeypatch):
    project.write({"bad.json": "{}"})
    assert "cannot load the tokenizer" in project.cli("stats", "--tokenizer", "bad.json").err
    monkeypatch.setitem(sys.modules, "tiktoken", None)
    assert 'pip install ".[tokens]"' in project.cli("stats", "--tokenizer", "bad.json").err


@pytest.mark.parametrize(
    "tools",
    [
        [{"type": "function", "function": {"name": "read", "parameters": SCHEMA}}],
        {"model": "x", "tools": [{"name": "read", "input_schema": SCHEMA}]},
        {"result": {"tools": [{"name": "read", "inputSchema": SCHEMA, "icons": ["x" * 999]}]}},
    ],
)
def test_tools_take_their_share_of_the_request(project, tools):
    project.write({"tools.json": "\ufeff" + json.dumps(tools, indent=8).replace("\n", "\r\n")})
    (qa,) = project.ok("stats", "qa", "--tools", "tools.json", "--json").json["prompts"]
    tool = qa["shares"][-1]
    assert (tool["name"], tool["kind"], 20 < tool["tokens"] < 35) == ("read", "tool", True)
    assert tool["share"] == pytest.approx(tool["tokens"] / (15 + tool["tokens"]))
    assert "total: tools" in project.ok("stats", "qa", "--tools", "tools.json").out


@pytest.mark.parametrize(
    ("text", "complaint"), [("[\n{,}]", "json:2: not JSON"), ("{}", "no list"), ("[1]", "no name")]
)
def test_bad_tools(project, text, complaint):
    assert complaint in project.write({"t.json": text}).cli("stats", "--tools", "t.json").err


def test_many_prompts_are_summed_up(project):
    for n in range(100):
        files = {f"fragments/own{n}.md": "word " * n}
        project.write(files | {f"profiles/p{n}.yaml": f"fragments: [core, own{n}]\n"})
    rows = [line.split() for line in project.ok("stats").out.splitlines()]
    assert rows[3] == ["p99", "534", "134", "0", "2"]
    assert ["core", "10", "102", "1,020"] in rows
    assert len(rows) < 35
