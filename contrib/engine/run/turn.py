"""What the driver knows about a task between the moment it is ready and the moment it has ended."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from contrib.engine.base.resources import Request
from contrib.engine.outputs.artifacts import Artifact, Look
from contrib.engine.planning.graph import Node, without_wrappers
from contrib.engine.state.entries import Stamped

Seen = list[tuple[Node, Artifact, Look]]
"""Inputs as the driver saw them: the node that provides each, the artifact, and how it looked."""


def stamps_of(seen: Seen) -> list[Stamped]:
    return [(artifact.name, look[0]) for _, artifact, look in seen]


@dataclass(eq=False)
class Turn:
    """A node's turn to run. It may take several attempts."""

    node: Node
    cluster: str
    request: Request
    members: list[Node] = field(default_factory=list)
    """For Luigi's `batch_method`: the tasks that this combined one stands for."""
    tag: str = ""
    """Names the current attempt."""
    failures: int = 0
    parked: bool = False
    """Its attempt is alive, and waits at a `yield`."""
    seen: Seen = field(default_factory=list)
    """Its inputs, when the current attempt was ordered."""
    yielded: dict[str, Node] = field(default_factory=dict)
    unseen: list[Node] = field(default_factory=list)
    """The yielded tasks whose outputs have not been looked at yet."""
    seen_yielded: dict[str, Seen] = field(default_factory=dict)
    absent: list[Artifact] = field(default_factory=list)
    """For a plain task: the outputs that did not exist when it started."""
    facts: dict[str, str] = field(default_factory=dict)
    recipe: str = ""
    is_observed: bool = True
    reuses_items: bool = True
    sources_seen: set[Node] | None = None
    foreign: list[Artifact] = field(default_factory=list)
    """Its `in_place` folders that were not as it had made them."""
    input_files: dict[Artifact, int] = field(default_factory=dict)
    """How many files each raw input folder held when the current attempt was ordered."""
    old_log: int | None = None
    """When its log was last written before this attempt. An attempt on a cluster may fail without starting."""

    def sources(self) -> Iterator[Node]:
        """Yield the tasks whose outputs it reads."""
        return without_wrappers([*self.node.deps, *self.yielded.values()])
