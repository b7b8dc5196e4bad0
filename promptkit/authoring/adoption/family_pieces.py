"""Cutting a family of texts into pieces, so that what they share is stored once.

Every distinct paragraph starts as a piece, linked to its neighbours in each text that has it.
Neighbours that always go together are joined. Then a shared piece is copied into its neighbours
wherever the files that this saves are worth more than the bytes that it repeats.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from promptkit.authoring.editing.outline import Block

# What one more file to maintain is worth, in bytes of repeated text.
_FILE_COST = 200
# In a family, a section shorter than this joins a neighbour that the same members have.
_SHORT_SECTION = 300
_SCRAP = 60


class Piece:
    """A future fragment. Members are the indexes of the texts that have it."""

    def __init__(self, blocks: list[Block], section: str | None, *, starts_section: bool) -> None:
        self.blocks = blocks
        self.section = section
        """The title of the section in which it starts."""
        self.starts_section = starts_section
        self.size = sum(len(block.text) for block in blocks)
        self.before: dict[int, Piece] = {}
        self.after: dict[int, Piece] = {}

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.blocks)

    @property
    def members(self) -> list[int]:
        return sorted(self.before)


def share(outlines: Sequence[list[Block]]) -> list[list[Piece]]:
    """Each text as a list of pieces. No list has a piece twice."""
    family = _Family(outlines)
    family.join(within_sections=True)
    if len(outlines) > 1:
        while family.dissolve():
            family.join(within_sections=True)
        family.join(within_sections=False)
    return [list(family.walk(member)) for member in range(len(outlines))]


class _Family:
    def __init__(self, outlines: Sequence[list[Block]]) -> None:
        self._size = len(outlines)
        self._edge = Piece([], None, starts_section=True)
        """Stands before the first piece of every text, and after the last."""
        pieces: dict[tuple[str, int], Piece] = {}
        for member, blocks in enumerate(outlines):
            seen: Counter[str] = Counter()
            last, section = self._edge, None
            for block in blocks:
                section = block.title if block.starts_section else section
                seen[block.text] += 1
                key = block.text, seen[block.text]
                if key not in pieces:
                    pieces[key] = Piece([block], section, starts_section=False)
                pieces[key].starts_section |= block.starts_section
                _link(member, last, pieces[key])
                last = pieces[key]
            _link(member, last, self._edge)

    def walk(self, member: int) -> Iterator[Piece]:
        piece = self._edge
        while (piece := piece.after[member]) is not self._edge:
            yield piece

    def join(self, *, within_sections: bool) -> None:
        for member in range(self._size):
            for piece in self.walk(member):
                while self._inseparable(piece, second := piece.after[member], piece.members):
                    is_short = min(piece.size, second.size) < _SHORT_SECTION
                    if second.starts_section and (within_sections or not is_short):
                        break
                    piece.blocks += second.blocks
                    piece.size += second.size
                    for holder, following in second.after.items():
                        _link(holder, piece, following)

    def dissolve(self) -> bool:
        """Copy the shared pieces that do not pay, smallest first. Says whether there were any."""
        pieces = {piece: None for member in range(self._size) for piece in self.walk(member)}
        changed: set[Piece] = set()
        for piece in sorted(pieces, key=lambda piece: piece.size):
            neighbours = {*piece.before.values(), *piece.after.values()} - {self._edge}
            # Next to a change, the gain is only known after the joins that follow this round.
            if len(piece.members) == 1 or piece in changed:
                continue
            groups = max(_groupings(piece), key=lambda groups: self._gain(piece, groups))
            if self._gain(piece, groups) > 0:
                changed |= neighbours
                for group in groups:
                    copy = Piece(
                        [*piece.blocks], piece.section, starts_section=piece.starts_section
                    )
                    for member in group:
                        _link(member, piece.before[member], copy)
                        _link(member, copy, piece.after[member])
        return bool(changed)

    def _gain(self, piece: Piece, groups: list[list[int]]) -> int:
        """In bytes, what it is worth to give each group of members its own copy of `piece`."""
        files_saved = 1 - len(groups)
        for group in groups:
            before, after = piece.before[group[0]], piece.after[group[0]]
            if before.members == group and not piece.starts_section:
                files_saved += all(before.after[member] is piece for member in group)
            if after.members == group and not after.starts_section:
                files_saved += all(after.before[member] is piece for member in group)
        # A lone heading or closing tag is a worse file than most.
        files_saved += len(groups) > 1 and piece.size < _SCRAP
        return files_saved * _FILE_COST - (len(groups) - 1) * piece.size

    def _inseparable(self, first: Piece, second: Piece, members: list[int]) -> bool:
        return (
            second is not self._edge
            and second.members == members
            and all(first.after[member] is second for member in members)
        )


def _groupings(piece: Piece) -> Iterator[list[list[int]]]:
    """The piece's members, grouped by what stands before it, after it, and on both sides."""
    contexts: tuple[Callable[[int], object], ...] = (
        lambda member: piece.before[member],
        lambda member: piece.after[member],
        lambda member: (piece.before[member], piece.after[member]),
    )
    for context in contexts:
        groups: dict[object, list[int]] = {}
        for member in piece.members:
            groups.setdefault(context(member), []).append(member)
        yield list(groups.values())


def _link(member: int, first: Piece, second: Piece) -> None:
    first.after[member] = second
    second.before[member] = first
