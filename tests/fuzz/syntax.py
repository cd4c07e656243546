"""Random programs as trees of text, each with two spellings: as a kernel, and as plain Python."""

import textwrap
from dataclasses import dataclass, field


@dataclass(eq=False)
class Node:
    """A template over its children. `plain` differs where the language departs from NumPy's scalars."""

    kind: str  # a type's name for an expression; else "statement" or "block"
    text: str
    children: list["Node"] = field(default_factory=list)
    plain: str | None = None

    def spell(self, plain):
        parts = [child.spell(plain) for child in self.children]
        if self.kind == "block":
            return textwrap.indent("\n".join(parts) or "pass", "    ")
        return (self.plain if plain and self.plain else self.text).format(*parts)

    def walk(self):
        yield self
        for child in self.children:
            yield from child.walk()


def statement(text, *children):
    return Node("statement", text, list(children))


def block(statements):
    return Node("block", "", list(statements))


def shrink(node, still_fails):
    """Drops and hoists parts of a tree, in place, for as long as `still_fails()`. Tells whether any went."""
    changed = False
    for child in node.children[::-1]:
        before = node.children
        place = before.index(child)
        for replacement in _simpler(child):
            node.children = before[:place] + replacement + before[place + 1 :]
            if still_fails():
                changed = True
                break
        else:
            node.children = before
            changed |= shrink(child, still_fails)
    return changed


def _simpler(node):
    if node.kind == "statement":
        return [[], *(child.children for child in node.children if child.kind == "block")]
    if node.kind in ("block", "helper"):
        return []
    alike = [part for part in node.walk() if part is not node and part.kind == node.kind]
    return [[part] for part in sorted(alike, key=lambda part: len(part.spell(False)))[:3]]
