"""What is said where a package is needed that the runtime, the small install, leaves out."""

from collections.abc import Iterator
from contextlib import contextmanager

_FOR_TRAINING = "torch", "filelock"
_FOR_EVALUATING = "rapidfuzz", "sacrebleu", "tabulate"
# Each package that is left out, with all that its users go on to need.
LEFT_OUT = {
    **dict.fromkeys(_FOR_TRAINING, _FOR_TRAINING + _FOR_EVALUATING),
    **dict.fromkeys(_FOR_EVALUATING, _FOR_EVALUATING),
}


def how_to_install(package: str) -> str:
    return f"pip install {' '.join(LEFT_OUT[package])}"


@contextmanager
def beyond_runtime(what: str) -> Iterator[None]:
    """If the block cannot import one of those packages, the error names `what` and the remedy."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in LEFT_OUT:
            raise
        message = f"{what} needs {package}, which is not installed; run: {how_to_install(package)}"
        raise ModuleNotFoundError(message, name=package) from None
