"""Reading a pickled checkpoint without running any of it, or importing what it names."""

import pickletools
import re
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import torch

_UNREADABLE = "truncated, or not a checkpoint as torch.save writes it"


class StandIn:
    """Takes the place of every class and function in `_NAMES`. It only holds attributes."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            vars(self).update(state)


def _plain_dict(*_: object) -> dict[Any, Any]:
    """For a `defaultdict`, since torch's unpickler puts items only into a dict."""
    return {}


# What the checkpoints of OpenNMT-py 0.x to 3.x name, beyond tensors and plain containers.
_NAMES = {
    "argparse": "Namespace",
    "builtins": "dict getattr int",  # the factories of defaultdicts
    "functools": "partial",
    "onmt.Dict": "Dict",
    "onmt.Optim": "Optim MultipleOptimizer",
    "onmt.inputters.inputter": "AlignField _feature_tokenize make_src make_tgt parse_align_idx",
    "onmt.inputters.text_dataset": "TextMultiField _feature_tokenize",
    "onmt.utils.optimizers": "AdaFactor MultipleOptimizer Optimizer",
    "torch.optim.adadelta": "Adadelta",
    "torch.optim.adagrad": "Adagrad",
    "torch.optim.adam": "Adam",
    "torch.optim.sgd": "SGD",
    "torch.optim.sparse_adam": "SparseAdam",
    "torchtext.data.field": "Field LabelField RawField",
    "torchtext.data.utils": "_split_tokenizer",
    "torchtext.vocab": "Vocab _default_unk_index",
}
_STAND_INS: list[Any] = [
    (_plain_dict, "collections.defaultdict"),
    *((StandIn, f"{module}.{name}") for module, names in _NAMES.items() for name in names.split()),
]


def load_checkpoint(path: Path) -> Any:
    with (
        path.open("rb") as file,
        warnings.catch_warnings(action="ignore"),
        torch.serialization.safe_globals(_STAND_INS),
    ):
        _check_archive(file)
        try:
            return torch.load(file, map_location="cpu", weights_only=True)
        except MemoryError:
            raise
        except Exception as error:  # a damaged pickle can fail in any way
            named = re.search(r"GLOBAL (\S+)", str(error))
            if name := named[1] if named else _first_name(file):
                name = re.sub(r"^(posix|nt)\.", "os.", name)
                raise ValueError(
                    f"names {name!r}, which is no part of an OpenNMT-py text model; nothing was run"
                ) from None
            raise ValueError(_UNREADABLE) from None


def _check_archive(file: BinaryIO) -> None:
    """Torch writes a checksum for each record of its zip file, and never compares them.

    It can be told to write zeros instead, and the format before torch 1.6 has none.
    """
    if file.read(2) == b"PK":
        try:
            with zipfile.ZipFile(file) as archive:
                has_checksums = any(record.CRC for record in archive.infolist())
                damaged = archive.testzip() if has_checksums else None
        except Exception:  # a damaged archive can fail in any way
            raise ValueError(_UNREADABLE) from None
        if damaged:
            raise ValueError(f"damaged: its record {damaged!r} does not match its checksum")
    file.seek(0)


def _first_name(file: BinaryIO) -> str | None:
    """Of a pickle in Python's own default protocol, on which torch gives up at its first byte."""
    file.seek(0)
    strings = []
    with suppress(ValueError):
        for operation, argument, _ in pickletools.genops(file):
            if isinstance(argument, str):
                strings.append(argument)
            elif operation.name == "STACK_GLOBAL":
                return ".".join(strings[-2:])
    return None
