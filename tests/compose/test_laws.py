"""What holds for any fragments at all."""

import hashlib
import tempfile

from hypothesis import given
from hypothesis import strategies as st

from promptkit import Project

from support import Folder, texts

fragment_lists = st.lists(texts, min_size=1, max_size=5)


def project_of(path, fragments):
    names = [f"f{index}" for index in range(len(fragments))]
    folder = Folder(path).write({"profiles/p.yaml": f"fragments: {names}"})
    folder.write({f"fragments/{n}.md": text for n, text in zip(names, fragments, strict=True)})
    return Project.open(path)


@given(fragment_lists)
def test_a_prompt_is_exactly_its_parts_joined(fragments):
    with tempfile.TemporaryDirectory() as path:
        prompt = project_of(path, fragments).assemble("p")
    data = "".join(fragments).encode()
    assert [part.text for part in prompt.parts] == fragments
    assert prompt.text.encode() == data
    assert (prompt.sha256, prompt.size) == (hashlib.sha256(data).hexdigest(), len(data))


@given(fragment_lists, st.data())
def test_verification_fails_exactly_when_the_bytes_change(before, data):
    joined = "".join(before)
    cut = data.draw(st.integers(0, len(joined)))
    after = data.draw(
        fragment_lists
        | st.permutations(before)
        | texts.map(lambda inserted: [joined[:cut], inserted, joined[cut:]])
        | st.just([joined[:cut], joined[cut + 1 :]])
    )
    with tempfile.TemporaryDirectory() as path:
        project_of(path, before).update_pins()
        result = project_of(path, after).verify()
    assert result.ok == ("".join(after) == joined)
    assert result.ok or result.changes


@given(fragment_lists, fragment_lists)
def test_update_then_verify_passes_and_a_second_update_writes_nothing(before, after):
    with tempfile.TemporaryDirectory() as path:
        project_of(path, before).update_pins()
        project = project_of(path, after)
        project.update_pins()
        assert project.verify().ok
        files = Folder(path).snapshot()
        assert project.update_pins().written == ()
        assert Folder(path).snapshot() == files
