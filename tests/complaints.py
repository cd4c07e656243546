"""Asserting that an error says the right thing about the right line."""

import contextlib
import linecache

import pytest


@contextlib.contextmanager
def complaint(kind, text, at):
    """The block must raise `kind` with `text` in its message, first naming a line that holds `at`."""
    with pytest.raises(kind) as caught:
        yield
    assert text in caught.value.message
    assert at in linecache.getline(*caught.value.lines[0])
