"""Setuptools' build back end, which asks for torch only if the build needs it.

The requirements in pyproject.toml cannot depend on COVER_FAST_RUNTIME_ONLY, and these can.
"""

import os

from setuptools.build_meta import *  # noqa: F403


def _requirements(config_settings: object = None) -> list[str]:
    if os.environ.get("COVER_FAST_RUNTIME_ONLY") == "1":
        return []
    return ["torch>=2.10", "ninja", "numpy"]


get_requires_for_build_wheel = _requirements
get_requires_for_build_sdist = _requirements
get_requires_for_build_editable = _requirements
