"""Version 1 of adopted paths, and the pins of their files."""

import promptkit

from support import CHECKOUT

FINGERPRINTS = {
    "ce:plan": "838678f58e9ae361b743791f659fbf40b332b4c830606ecb4a93498164ba4852",
    "review": "659620bcdf3d24b5773d161cc88f6a8382e4e66f959f91b598e8a14daae80419",
    "ship": "3f849979d2991e705b8c307a28e1c4d67d810b4268b30037a1306d445fed8971",
}


def test_the_pins_hold_and_the_fingerprints_are_the_same():
    project = promptkit.Project.open(CHECKOUT / "tests/fixtures/in-place-v1")
    result = project.verify()
    assert (result.ok, result.prompts) == (True, tuple(FINGERPRINTS))
    assert {name: project.assemble(name).fingerprint for name in FINGERPRINTS} == FINGERPRINTS
