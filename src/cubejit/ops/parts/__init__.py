"""Small pieces that the library's kernels are made of, and that yours can be."""

import typing

from cubejit import lazy

_SOURCES = {
    "epilogues": ("Epilogue", "Term"),
    "loaders": ("TmaLoader",),
    "pipeline": ("Pipeline",),
    "scheduler": ("Tile", "TileScheduler"),
    "writers": ("TileWriter",),
}

if typing.TYPE_CHECKING:
    from cubejit.ops.parts.epilogues import Epilogue as Epilogue
    from cubejit.ops.parts.epilogues import Term as Term
    from cubejit.ops.parts.loaders import TmaLoader as TmaLoader
    from cubejit.ops.parts.pipeline import Pipeline as Pipeline
    from cubejit.ops.parts.scheduler import Tile as Tile
    from cubejit.ops.parts.scheduler import TileScheduler as TileScheduler
    from cubejit.ops.parts.writers import TileWriter as TileWriter
else:
    lazy.attach(globals(), _SOURCES)
