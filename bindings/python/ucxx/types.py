"""Tags as numbers."""

from ucxx._lib.libucxx import UCXXTag as Tag
from ucxx._lib.libucxx import UCXXTagMask as TagMask
from ucxx._lib.libucxx import UCXXTagMaskFull as TagMaskFull

__all__ = ["Tag", "TagMask", "TagMaskFull"]
