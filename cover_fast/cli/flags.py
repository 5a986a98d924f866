"""Flags that take several values. Click's take a fixed number, so these are written out again."""

import os
from collections.abc import Sequence

from cover_fast.evaluation import METRICS


def repeat_flags(arguments: Sequence[str]) -> list[str]:
    """`--train A B` as `--train A --train B`."""
    result: list[str] = []
    flag, taken = "", 0
    for argument in arguments:
        if argument.startswith("-") and argument != "-":
            flag, equals, _ = argument.partition("=")
            taken = len(equals)
        else:
            if taken and _takes_more(arguments[0], flag, taken, argument):
                result.append(flag)
            taken += 1
        result.append(argument)
    return result


def _takes_more(command: str, flag: str, taken: int, value: str) -> bool:
    if command == "plot":  # its sentence may follow the models
        return flag == "--model" and os.path.isdir(value)  # noqa: PTH112
    if flag == "--metrics":  # the files to score may follow
        return set(value.lower().split(",")) <= METRICS.keys()
    if flag == "--languages":
        return taken == 1
    return flag in ("--train", "--valid", "--test", "--systems")
