"""The names by which a query knows a TTree's branches."""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple


class Leaf(NamedTuple):
    """A branch that holds data, and is not only the parent of others."""

    branch: Any
    field: str | None
    """Which of its leaves is meant, if it is a list of leaves."""


def _within(parent: str, name: str) -> str:
    """ROOT starts a member's name with the names of some of its parents. `P3.Px` within `evt.P3` is `evt.P3.Px`."""
    parents = parent.split(".")
    for first in range(len(parents)):
        if name.startswith(".".join(parents[first:]) + "."):
            return ".".join([*parents[:first], name])
    return f"{parent}.{name}"


def _own_names(branches: list[Any]) -> Iterator[tuple[Any, str, str]]:
    """Give each branch its name without dimensions, and a mark such as `#2` if an earlier one has that name.

    uproot reads the first of two branches with one name.
    """
    spellings = collections.defaultdict(set)
    for branch in branches:
        spellings[branch.name.partition("[")[0]].add(branch.name)
    seen = collections.Counter[str]()
    for branch in branches:
        name = branch.name.partition("[")[0]
        if len(spellings[name]) > 1:  # `w[0]` and `w[1]`
            name = branch.name
        seen[name] += 1
        yield branch, name, f"#{seen[name]}" if seen[name] > 1 else ""


class BranchNames:
    """Each leaf has one name, such as `evt.P3.Px`. uproot's names for it are aliases, where they mean only one leaf."""

    def __init__(self, tree: Any) -> None:
        self.leaves: dict[str, Leaf] = {}
        self._meanings: dict[str, set[str]] = collections.defaultdict(set)
        for branch, name, mark in _own_names(tree.branches):
            self._add(branch, name, branch.name, name, (name.rstrip("."), mark))
        self.aliases = {
            alias: min(names) for alias, names in self._meanings.items() if len(names) == 1 and alias not in self.leaves
        }

    def _add(self, branch: Any, name: str, path: str, repeated: str, top: tuple[str, str]) -> None:
        """`path` is uproot's. `repeated` has each parent's name in full, as `evt.P3.P3.Px` does."""
        if branch.branches:
            parent = repeated.rstrip(".")
            for member, own, mark in _own_names(branch.branches):
                longer = own if own.startswith(parent) else f"{parent}.{own}"
                self._add(member, _within(name.rstrip("."), own) + mark, f"{path}/{member.name}", longer, top)
            return
        spellings = [path, repeated, branch.name, branch.name.partition("[")[0], name.rstrip(".")]
        if top[1]:
            name = "".join(top) + name.removeprefix(top[0])
            spellings = []
        leaves = branch.member("fLeaves")
        if len(leaves) <= 1:
            self._note(name, Leaf(branch, None), spellings)
            return
        for field in (leaf.member("fName") for leaf in leaves):
            aliases = [f"{spelling}.{field}" for spelling in spellings]
            self._note(f"{name}.{field}", Leaf(branch, field), [*aliases, field])

    def _note(self, wanted: str, leaf: Leaf, aliases: list[str]) -> None:
        name = wanted
        count = 1
        while name in self.leaves:
            count += 1
            name = f"{wanted}#{count}"
        self.leaves[name] = leaf
        for alias in aliases:
            self._meanings[alias].add(name)
