"""Cutting a job's inputs into datums."""

import itertools
import math
from collections.abc import Mapping, Sequence

import msgspec

from contrib.errors import UserError
from contrib.repos.addresses import Parts, joined
from contrib.repos.globs import Glob
from contrib.repos.objects import Entry
from contrib.repos.spec import Input, Pfs
from contrib.repos.trees import EMPTY, Trees

MAX_DATUMS = 1_000_000
_FILES_NAMED = 3


class Match(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A file or folder that an input's glob matched."""

    name: str
    repo: str
    branch: str
    parts: Parts
    entry: Entry
    join_on: str
    group_by: str
    empty: bool


Matches = tuple[Match, ...]
"""One datum."""


def label(datum: Matches) -> str:
    named = ", ".join(f"{match.name}:{joined(match.parts)}" for match in datum[:_FILES_NAMED])
    return named + (f" and {len(datum) - _FILES_NAMED} more" if len(datum) > _FILES_NAMED else "")


def datums_of(source: Input, trees: Trees, roots: Mapping[tuple[str, str], Entry]) -> list[Matches]:
    """`roots` gives the tree of each (repo, branch) that has a head."""
    if source.leaf:
        found = _matched(source.leaf, trees, roots.get(source.leaf.source, EMPTY))
    else:
        members = [datums_of(member, trees, roots) for member in source.members]
        if source.cross:
            found = _crossed([members])
        elif source.join:
            found = _joined(members, [any(leaf.outer_join for leaf in member.leaves()) for member in source.join])
        elif source.union:
            found = list(dict.fromkeys(itertools.chain(*members)))
        else:
            found = _grouped(members)
    _check_count(len(found))
    return found


def _check_count(count: int) -> None:
    if count > MAX_DATUMS:
        raise UserError(f"its input gives {count:,} datums, and the limit is {MAX_DATUMS:,}; use a coarser glob")


def _matched(pfs: Pfs, trees: Trees, root: Entry) -> list[Matches]:
    found: list[Matches] = []
    for parts, entry, match in Glob(pfs.glob).matches(trees, root):
        join_on, group_by = (key and Glob.key(key, match) for key in (pfs.join_on, pfs.group_by))
        found.append((Match(pfs.name, pfs.repo, pfs.branch, parts, entry, join_on, group_by, pfs.empty_files),))
    return found


def _crossed(crosses: Sequence[Sequence[list[Matches]]]) -> list[Matches]:
    _check_count(sum(math.prod(map(len, sides)) for sides in crosses))
    return [tuple(itertools.chain(*chosen)) for sides in crosses for chosen in itertools.product(*sides)]


def _joined(members: list[list[Matches]], outer: list[bool]) -> list[Matches]:
    by_key: dict[str, dict[int, list[Matches]]] = {}
    for index, member in enumerate(members):
        for datum in member:
            by_key.setdefault(datum[0].join_on, {}).setdefault(index, []).append(datum)
    crosses = (
        [side for index, side in sides.items() if len(sides) == len(members) or outer[index]]
        for _, sides in sorted(by_key.items())
    )
    return _crossed([sides for sides in crosses if sides])


def _grouped(members: list[list[Matches]]) -> list[Matches]:
    by_key: dict[str, dict[Match, None]] = {}
    for match in (match for member in members for datum in member for match in datum):
        by_key.setdefault(match.group_by, {})[match] = None
    return [tuple(by_key[key]) for key in sorted(by_key)]
