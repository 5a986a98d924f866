"""Whether two tokenizers are a model's own, each on its own side.

Two vocabularies often have the same size, and then a mix-up gives nonsense instead of an error.
"""

import zlib
from collections.abc import Sequence

from cover_fast.config import END
from cover_fast.settings import Checksums
from cover_fast.text.tokenizer import Tokenizers

_ENOUGH = 8  # tokens that translate as themselves, to settle the matter


def checksums_of(tokenizers: Tokenizers) -> Checksums:
    source, target = (f"{zlib.crc32(bytes(tokenizer)):08x}" for tokenizer in tokenizers)
    return Checksums(source=source, target=target)


def look_swapped(tokenizers: Tokenizers, likeliest: Sequence[int]) -> bool:
    """For folders without checksums. `likeliest` has each source id's likeliest target id.

    Names, numbers and marks translate as themselves, but only if the ids are read the right way.
    """
    source, target = tokenizers
    straight = swapped = 0
    for i, j in enumerate(likeliest):
        if END < j < len(target) and i != j:
            straight += source.pieces([i]) == target.pieces([j])
            swapped += target.pieces([i]) == source.pieces([j])
            if abs(straight - swapped) >= _ENOUGH:
                return swapped > straight
    return False
