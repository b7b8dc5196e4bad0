"""A profile can allow a fragment twice, and can decline to be the default."""

import promptkit

FILES = {f"fragments/{name}.md": f"{name}\n" for name in "abx"}


def test_edits_act_on_every_place_of_a_repeated_fragment(folder):
    folder.write(FILES | {"profiles/p.yaml": "fragments: [x, a, x]\n"})
    assert "allow_repeats" in folder.cli("pin", "update").err
    folder.append("profiles/p.yaml", "allow_repeats: true\n")
    folder.write({"profiles/q.yaml": "extends: p\nreplace: {x: b}"})
    folder.write({"profiles/r.yaml": "extends: p\nomit: [x]"}).ok("pin", "update")
    texts = [promptkit.load(name, root=folder.path).text for name in "pqr"]
    assert texts == ["x\na\nx\n", "b\na\nb\n", "a\n"]
    folder.replace("profiles/p.yaml", "x, a, x", "x, a")
    assert "x was reordered" in folder.cli("pin", "verify").out


def test_a_lone_profile_can_decline_to_be_the_default(folder):
    folder.write(FILES | {"profiles/p.yaml": "default: never\nfragments: [a]\n"})
    assert "no profile is the default" in folder.cli("assemble").err
    assert folder.write({"profiles/q.yaml": "fragments: [b]\n"}).ok("assemble").out == "b\n"
