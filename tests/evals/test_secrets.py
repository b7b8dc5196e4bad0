"""No secret of the environment reaches results, however it is named or spelled."""

import json
import os
import textwrap
from urllib.parse import quote

import pytest

from promptkit import evals

from evals.running import add_tests

MARK = "Zq7x"
LONG = f"{MARK}4kP0v2Lm9Rb5Tn8W"
PEM = f"-----BEGIN MADE-UP KEY-----\n{LONG}+a/{LONG}\n{LONG[:-1]}/b==\n-----END MADE-UP KEY-----"
SPELLINGS = [
    str,
    repr,
    quote,
    json.dumps,
    lambda secret: json.dumps({"body": json.dumps(secret)}),
    lambda secret: json.dumps(secret).replace("/", r"\/"),
    lambda secret: textwrap.indent(secret, "  12: ").replace("\n", "\r\n"),
]


def play(project, text, test=None, *, before=lambda: None):
    def agent(chat):
        before()
        for _ in chat.turns():
            chat.tool(lambda given: given, name="echo", read_only=True)(text)
            chat.reply(f"Hello {text} {chat.prompt.text}")

    (trial,) = evals.run(root=add_tests(project, a=test or {}).path, harness=agent).trials
    return trial


def results(project):
    files = (file for file in (project / "evals/results").rglob("*") if file.is_file())
    return b"".join(file.read_bytes() for file in files).decode(errors="replace")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("AWS_SECRET_ACCESS_KEY", f"/{LONG}"),
        ("DB_PASSWORD", f"é\"{MARK}\\/ 'x"),
        ("SIGNING", PEM),
        ("SERVICE_CREDENTIALS", json.dumps({"private": PEM})),
        ("DATABASE_URL", f"postgres://shop:{MARK}%40abc@db/shop"),
        *((name, f"{MARK}abcd") for name in ("DB_PASS", "PGPASS", "mysql_pwd", "SMTP_PW")),
        *((name, LONG) for name in ("GITHUB_PAT", "SENTRY_DSN", "BASIC_AUTH", "SESSION_COOKIE")),
        ("DEPLOY", f"ghp_{LONG}"),
    ],
)
def test_it_is_stored_in_no_spelling(project, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    trial = play(project, " ".join(spell(value) for spell in SPELLINGS))
    assert (trial.outcome, MARK in results(project)) == ("passed", False)


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("DATABASE_URL", "postgresql://db/shop?user=a&password={}", f"{MARK}abcd"),
        ("SHOP_DB", "Server=db;Password={};", f"{MARK}abcd"),
        ("REPO_URL", "https://{}@host.invalid/shop", LONG),
        ("OTLP_HEADERS", "x-team=shop,x-api-key={}", f"{MARK}abcd"),
        ("SHOP_HEADER", "Bearer {}", f"{MARK}aBcd"),
        ("SHOP_CLIENT", '{{"client_secret": "{}"}}', f"{MARK}abcd"),
        ("DB_PASSWORD", "{}", "Mkxqzvbnwrt"),
    ],
)
def test_a_part_of_a_value_is_not_stored(project, monkeypatch, name, value, secret):
    def refuse():
        raise ConnectionError(f"{secret} was refused")

    monkeypatch.setenv(name, value.format(secret))
    assert "[redacted] was refused" in play(project, "", before=refuse).error
    assert secret not in results(project)


def test_a_check_that_names_the_mark_does_not_pass_on_a_secret(project, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", LONG)
    test = {"behavior": {"mustCall": [{"echo": {"given": "[redacted]"}}]}}
    assert "a secret was taken out" in play(project, LONG, test).error
    assert play(project, "[redacted]", test).outcome == "passed"


def test_one_that_a_function_loads_during_a_trial_is_not_stored(project, monkeypatch):
    play(project, LONG, before=lambda: monkeypatch.setenv("LATE_TOKEN", LONG))
    assert MARK not in results(project)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("DB_PASSWORD", "postgres"),
        ("SORT_KEY", "created_at"),
        ("SECRETS_REGION", "us-east-1"),
        ("MAX_TOKENS", "10000000"),
        ("OLDPWD", "/home/shop/src/v2"),
        ("TOKEN_FILE", "/run/shop/token-2"),
        ("APP_CREDENTIALS", os.path.dirname(os.__file__)),
        ("GIT_AUTHOR_EMAIL", "test@example.invalid"),
        ("TOKENIZER", "bert-base-uncased"),
        ("TOKEN_URL", "https://login.invalid/token"),
        ("PASS_THRESHOLD", "0.850000"),
        ("BYPASS_CACHE", "only-on-2-mondays"),
    ],
)
def test_what_is_no_secret_changes_no_verdict(project, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert play(project, value, {"behavior": {"mustContain": [value]}}).outcome == "passed"


@pytest.mark.parametrize(
    ("behavior", "outcome"),
    [
        ({"mustNotContain": MARK}, "error"),
        ({"mustNotCall": {"echo": {"given": LONG}}}, "error"),
        ({"mustContain": MARK}, "error"),
        ({"mustNotContain": "Hello"}, "failed"),
    ],
)
def test_taking_it_out_does_not_hide_a_leak_from_a_check(project, monkeypatch, behavior, outcome):
    monkeypatch.setenv("SHOP_TOKEN", LONG)
    trial = play(project, LONG, {"behavior": behavior})
    assert (trial.outcome, LONG in results(project)) == (outcome, False)
