"""The classes on the path of `load` behave as attrs classes, without importing attrs."""

import copy
import inspect
import pickle

import attrs
import pytest

import promptkit
from promptkit import frozen as stand_in


def declare(module):
    @module.frozen
    class Point:
        x: int
        y: int = 2
        note: str = module.field(default="", kw_only=True, repr=False)
        _secret: int = module.field(default=0, kw_only=True)

    return Point


@pytest.mark.parametrize("module", [attrs, stand_in], ids=["attrs", "ours"])
def test_both_kinds_of_class_behave_alike(module):
    point_class = declare(module)
    point = point_class(1, note="n", secret=3)
    assert repr(point) == "Point(x=1, y=2, _secret=3)"
    assert attrs.asdict(point) == {"x": 1, "y": 2, "note": "n", "_secret": 3}
    assert attrs.evolve(point, secret=4) == module.evolve(point, secret=4) != point
    assert {point, copy.deepcopy(point)} == {point}
    assert point != (1, 2, "n", 3)
    assert point_class.__match_args__ == ("x", "y")
    assert [*inspect.signature(point_class).parameters] == ["x", "y", "note", "secret"]
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        point.x = 5
    assert [field.type for field in attrs.fields(point_class)] == [int, int, str, int]
    assert inspect.signature(point_class).parameters["note"].annotation is str
    with pytest.raises(TypeError, match=r"Point\.__init__"):
        point_class(1, 2, "positional")

    @attrs.frozen
    class Heir(point_class):
        z: int = 9

    assert attrs.astuple(Heir(1)) == (1, 2, "", 0, 9)


def test_a_prompt_can_be_sent_to_another_process(project):
    prompt = promptkit.load(root=project.path)
    assert pickle.loads(pickle.dumps(prompt)) == prompt


def test_a_prompt_with_only_the_fields_of_the_first_release_is_whole(project):
    prompt = promptkit.load("qa", root=project.path)
    names = ["profile", "variant", "text", "sha256", "size", "parts", "variables"]
    names += ["recommended_models", "_settings"]
    state = {name: getattr(prompt, name) for name in names}
    assert promptkit.Prompt(**{name.lstrip("_"): state[name] for name in names}) == prompt
    unpickled = object.__new__(promptkit.Prompt)
    vars(unpickled).update(state)
    assert unpickled == prompt
