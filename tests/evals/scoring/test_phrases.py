"""Every check finds a phrase as a reader would."""

import pytest

from promptkit.evals.scoring import score
from promptkit.evals.transcript import ChangedFile

from evals.transcripts import agent, case, transcript, user

SAME = [
    *(("Project Falcon", f"Project{gap}Falcon") for gap in ("\xa0", "\u202f", "\u3000", " \n")),
    *(("Falcon", f"Fal{hidden}con") for hidden in "\xad\u200b\u200e\u2060\ufe0f\x00"),
    ("Project\xa0Falcon", "Project Falcon"),
    ("café", "cafe\u0301"),
    ("cafe\u0301", "café"),
    ("file", "\ufb01le"),
    ("A1", "\uff21\uff11"),
    ("follow-up", "follow\u2011up"),
    ("I can't", "I can\u2019t"),
    ("a\nb", "a\r\nb"),
    *(("full refund", f"A full {mark}refund{mark}.") for mark in ("**", "*", "_", "`")),
    ("**full** refund", "A **full** refund."),
    ('a "café" table', r'{"text": "a\n\"caf\u00e9\" table"}'),
    ("\u200b", "a\u200bb"),
]
OTHER = [
    *(("234", "2*3*4"), ("a b", r'print("a\nb")')),
    *(("Falcon", "falcon"), ("cafe", "cafe\u0301"), ("102", "10²"), ("™", "HTML")),
    *(("\u200b", "ab"), ("\xa0", "a b"), ("\uff0c", "a,b"), ("a  b", "a b"), ("a b", "ab")),
]


@pytest.mark.parametrize("in_a_file", [False, True])
@pytest.mark.parametrize(("phrase", "text"), SAME + OTHER)
def test_a_phrase_is_found_alike_where_it_is_required_and_forbidden(phrase, text, in_a_file):
    played = transcript(user("?"), agent(text), changed_files=(ChangedFile(path="a", text=text),))
    outcomes = []
    for key in ("mustContain", "mustNotContain"):
        in_file = {"contentExpectations": {"filePath": "a", key: phrase}}
        outcomes.append(
            score(case(behavior=in_file if in_a_file else {key: phrase}), played).outcome
        )
    assert outcomes == (["passed", "failed"] if (phrase, text) in SAME else ["failed", "passed"])


def test_a_request_for_approval_is_searched_in_the_same_way():
    test = case(behavior={"approvalExpectations": {"approvalMustMention": "the café"}})
    played = transcript(user("Tidy up."), agent("May I delete The\xa0Cafe\u0301?"))
    assert score(test, played).outcome == "passed"
