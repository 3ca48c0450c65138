"""The table that makes equal expressions one object."""

import weakref

from foveal.core.weak import InternTable


class Node:
    pass


def test_a_live_value_keeps_its_key_and_a_dead_one_gives_it_up():
    table, first, second = InternTable(), Node(), Node()
    assert table.setdefault(1, first) is table.setdefault(1, second) is table.get(1) is first
    gone = weakref.ref(first)
    del first
    assert gone() is table.get(1) is None
    assert table.setdefault(1, second) is second


def test_dead_entries_do_not_pile_up():
    table, kept = InternTable(), Node()
    table.setdefault("kept", kept)
    for key in range(5 * InternTable._FEWEST_SWEPT):
        table.setdefault(key, Node())
    assert len(table._entries) <= InternTable._FEWEST_SWEPT
    assert table.get("kept") is kept
