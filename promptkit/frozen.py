"""`attrs.frozen`, `field` and `evolve`, for the classes that `load` and `pin verify` need.

Importing attrs takes a quarter of the time of a whole `load`. These classes behave as its own
do, and import it only when something inspects them, as `attrs.asdict` or a subclass does.
Everywhere else, use attrs.
"""

from typing import TYPE_CHECKING

__all__ = ["evolve", "field", "frozen"]

if TYPE_CHECKING:
    from attrs import evolve, field, frozen
else:

    class field(dict):  # noqa: N801 - stands in for a function
        """Takes `default`, `kw_only` and `repr`."""

    def frozen(cls=None, *, kw_only=False):
        if cls is None:
            return lambda cls: frozen(cls, kw_only=kw_only)
        fields = {}
        for name, kind in cls.__annotations__.items():
            declared = vars(cls).get(name, field())
            options = declared if isinstance(declared, field) else {"default": declared}
            fields[name] = {"kw_only": kw_only, "type": kind, **options}
            # Left on the class, a default also serves an object pickled before the field existed.
            if "default" in options:
                setattr(cls, name, options["default"])
            elif name in vars(cls):
                delattr(cls, name)
        cls._declared = fields
        cls.__match_args__ = tuple(name for name in fields if not fields[name]["kw_only"])
        cls.__attrs_attrs__ = _AttrsFields(cls)
        cls.__init__ = _initialiser(cls)
        cls.__eq__, cls.__hash__, cls.__repr__ = _eq, _hash, _repr
        cls.__setattr__ = cls.__delattr__ = _refuse
        return cls

    def evolve(value, **changes):
        return type(value)(**{n.lstrip("_"): getattr(value, n) for n in value._declared} | changes)

    def _initialiser(cls):
        """Compiled, as attrs does it, so that Python itself checks the arguments."""
        spelled = {
            name: name.lstrip("_") + f"=fields[{name!r}]['default']" * ("default" in options)
            for name, options in cls._declared.items()
        }
        positional = [spelled.pop(name) for name in cls.__match_args__]
        parameters = ", ".join(["self", *positional, *["*"] * bool(spelled), *spelled.values()])
        values = ", ".join(f"{name}={name.lstrip('_')}" for name in cls._declared)
        scope = {"fields": cls._declared}
        exec(f"def __init__({parameters}): self.__dict__.update({values})", scope)
        initialiser = scope["__init__"]
        initialiser.__qualname__ = f"{cls.__qualname__}.__init__"
        initialiser.__annotations__ = {n.lstrip("_"): t for n, t in cls.__annotations__.items()}
        return initialiser

    class _AttrsFields:
        """What attrs knows its classes by. It is taken from a real one on its first use."""

        def __init__(self, cls):
            self._cls = cls

        def __get__(self, instance, owner):
            import attrs

            fields = {name: attrs.field(**options) for name, options in self._cls._declared.items()}
            self._cls.__attrs_attrs__ = attrs.fields(attrs.make_class(self._cls.__name__, fields))
            return self._cls.__attrs_attrs__

    def _values(self):
        return tuple(getattr(self, name) for name in self._declared)

    def _eq(self, other):
        return _values(self) == _values(other) if type(other) is type(self) else NotImplemented

    def _hash(self):
        return hash(_values(self))

    def _repr(self):
        shown = (name for name, options in self._declared.items() if options.get("repr", True))
        return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)!r}' for n in shown)})"

    def _refuse(self, *_):
        from attrs.exceptions import FrozenInstanceError

        raise FrozenInstanceError
