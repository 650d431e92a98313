"""Arrange a run's `network` table as trees, for the forecast report."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

MAX_EXPANDED_ROWS = 30
"""A larger network opens only the branches with a risk or a transfer, and none that is longer."""


@dataclass(frozen=True, kw_only=True)
class TreeNode:
    """A feeder or a parent.

    Attributes:
        risk: Its first row of `rank_risks`.
        note: Its shares in the parent above, unless it contributes fully at all times.
        is_transferred: Whether that share changes during the forecast days.
        is_notable: Whether it or a descendant is at risk or transferred.
        is_expanded: Whether its children are shown at first.
        names_at_risk: Of its descendants that are at risk.
        children: By descending risk. Empty if they are listed under another of its parents.
    """

    name: str
    risk: Mapping[str, Any]
    note: str
    is_transferred: bool
    is_notable: bool
    is_expanded: bool
    names_at_risk: set[str]
    children: list[TreeNode]


def build_trees(network: pd.DataFrame, feeders: pd.DataFrame) -> list[TreeNode]:
    """Return a tree for each parent that has no parent, by descending risk.

    Args:
        network: Rows of feeder, parent, share, valid_from and valid_to.
        feeders: The first row of each feeder in `rank_risks`, in that order.
    """
    risks = {row["feeder"]: row for row in feeders.to_dict("records")}
    ranks = {name: rank for rank, name in enumerate(risks)}
    links: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    names_at_risk: dict[str, set[str]] = defaultdict(set)  # Kept for a parent's later occurrences.
    for row in network.sort_values("valid_from", na_position="first").itertuples():
        links[row.parent][row.feeder].append(row)

    def build_node(name: str, rows: list[Any]) -> TreeNode:
        # Popping expands each parent once, which bounds the page's size and ends any cycle.
        child_links = links.pop(name, {})
        names = sorted(child_links, key=ranks.__getitem__)
        children = [build_node(child, child_links[child]) for child in names]
        for child in children:
            names_at_risk[name] |= child.names_at_risk
            if child.risk["grade"]:
                names_at_risk[name].add(child.name)
        is_transferred = any(pd.notna(row.valid_from) or pd.notna(row.valid_to) for row in rows)
        is_partial = is_transferred or any(row.share != 1 for row in rows)
        is_notable = is_transferred or risks[name]["grade"] > 0
        is_notable |= any(child.is_notable for child in children)
        is_small = len(network) <= MAX_EXPANDED_ROWS
        return TreeNode(
            name=name,
            risk=risks[name],
            note="; ".join(map(_describe_link, rows)) if is_partial else "",
            is_transferred=is_transferred,
            is_notable=is_notable,
            is_expanded=is_small or (is_notable and len(children) <= MAX_EXPANDED_ROWS),
            names_at_risk=names_at_risk[name] - {name},
            children=children,
        )

    # Two feeders that back each other up at different times both have a parent, and come last.
    child_names = set(network["feeder"])
    parents = sorted(links, key=lambda name: (name in child_names, ranks[name]))
    return [build_node(name, []) for name in parents if name in links]


def list_transfers(trees: list[TreeNode]) -> dict[str, list[TreeNode]]:
    """Return, by parent, its children whose share changes during the forecast days."""
    transfers = {}
    for node in trees:
        transfers[node.name] = [child for child in node.children if child.is_transferred]
        transfers |= list_transfers([child for child in node.children if child.children])
    return transfers


def _describe_link(row: Any) -> str:
    bounds = (("from", row.valid_from), ("until", row.valid_to))
    times = (f" {word} {time:%a %H:%M}" for word, time in bounds if pd.notna(time))
    return f"{100 * row.share:.3g}%{''.join(times)}"
