"""Sets of whole numbers, as sorted ranges."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

_BELOW, _ABOVE = -1, 1 << 129


@dataclass(frozen=True, slots=True)
class Spans:
    # The numbers at which membership flips, in order. So equal sets have equal edges.
    edges: tuple[int, ...] = ()

    @classmethod
    def of(cls, spans: Iterable[tuple[int, int]]) -> "Spans":
        """From firsts and lasts, in any order."""
        edges: list[int] = []
        for first, last in sorted(spans):
            if edges and first <= edges[-1]:
                edges[-1] = max(edges[-1], last + 1)
            else:
                edges += first, last + 1
        return cls(tuple(edges))

    @classmethod
    def only(cls, *values: int) -> "Spans":
        return cls.of((value, value) for value in values)

    @classmethod
    def below(cls, limit: int) -> "Spans":
        return cls((0, limit))

    def __bool__(self) -> bool:
        return bool(self.edges)

    def __contains__(self, value: int) -> bool:
        return bisect_right(self.edges, value) % 2 == 1

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(self.edges[::2], (end - 1 for end in self.edges[1::2]), strict=True)

    def __or__(self, other: "Spans") -> "Spans":
        return Spans.of([*self, *other])

    def __and__(self, other: "Spans") -> "Spans":
        # Each range of the smaller set takes a slice of the larger, so a huge IPSET costs little more than a copy.
        few, many = (self.edges, other.edges) if len(self.edges) < len(other.edges) else (other.edges, self.edges)
        edges: list[int] = []
        for start, end in zip(few[::2], few[1::2], strict=True):
            low, high = bisect_right(many, start), bisect_left(many, end)
            if low % 2:
                edges.append(start)
            edges += many[low:high]
            if high % 2:
                edges.append(end)
        return Spans(tuple(edges))

    def __sub__(self, other: "Spans") -> "Spans":
        return self & Spans((_BELOW, *other.edges, _ABOVE))

    @property
    def first(self) -> int:
        return self.edges[0]

    @property
    def size(self) -> int:
        return sum(self.edges[1::2]) - sum(self.edges[::2])
