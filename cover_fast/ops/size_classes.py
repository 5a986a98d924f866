"""The ranges of sizes that share one compiled Triton kernel. The self-tests run one of each."""

FEW_TOKENS = 256  # up to here, a convolution in inference divides its product

# The rows of a search's layers. Each range goes by a size within it.
FEW_ROWS = 5  # up to 16: one sentence's beam
SOME_ROWS, MORE_ROWS, MANY_ROWS = 17, 65, 513  # each the least of its range

# From this many outputs on, tiles of 32 give nearly every multiprocessor of a large GPU one.
WIDE = 120 * 32


def row_class(rows: int) -> int:
    for least in (MANY_ROWS, MORE_ROWS, SOME_ROWS):
        if rows >= least:
            return least
    return FEW_ROWS


def output_class(outputs: int) -> int:
    """It keeps the remainder, since Triton compiles apart for multiples of 16."""
    base = WIDE if outputs >= WIDE else 32
    return min(outputs, base + outputs % 16)
