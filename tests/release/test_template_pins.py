"""The pins of templates and of roles, as they were first written."""

import promptkit
from promptkit.files.text import compact_json, sha256

from support import CHECKOUT

ROOT = CHECKOUT / "tests/fixtures/templates-v1"
FINGERPRINTS = {
    "greeting": "1fe327b4e880bf16ca7b4476e11fbf59505acb3c80f35004295cd5c101acd8d8",
    "sorter": "8730bacf809d7aa91c4d2265d3bf4423f59b248abfabe334d679fbf164766e01",
}


def test_the_pins_hold_and_the_fingerprints_are_the_same():
    assert promptkit.Project.open(ROOT).verify().ok
    assert {
        name: promptkit.load(name, root=ROOT).fingerprint for name in FINGERPRINTS
    } == FINGERPRINTS


def test_the_fingerprint_is_as_the_manual_says():
    def hashed(value):
        return sha256(compact_json(value))

    prompt = promptkit.load("sorter", root=ROOT)
    files = [["labels.md", "file", sha256((ROOT / "fragments/labels.md").read_bytes())]]
    rendering = [{"trim_blocks": True}, [["system", 41], ["user", 16]]]
    whole = [prompt.sha256, prompt.settings_sha256, [], None, hashed(files), hashed(rendering)]
    assert prompt.fingerprint == hashed(whole)
