"""Small pieces that the library's kernels are made of, and that yours can be."""

from cubejit.ops.parts.epilogues import Epilogue, Term
from cubejit.ops.parts.loaders import TmaLoader
from cubejit.ops.parts.pipeline import Pipeline
from cubejit.ops.parts.scheduler import Tile, TileScheduler
from cubejit.ops.parts.writers import TileWriter

__all__ = ["Epilogue", "Pipeline", "Term", "Tile", "TileScheduler", "TileWriter", "TmaLoader"]
