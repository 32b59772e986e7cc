"""Checks transformers' version, before anything is imported that an older one lacks."""

import transformers
from packaging.version import Version

LEAST_VERSION = "5.4"


def check_version() -> None:
    if Version(transformers.__version__).release < Version(LEAST_VERSION).release:
        raise ImportError(
            f"attnops.register_transformers needs transformers {LEAST_VERSION} or later, "
            f"got {transformers.__version__}"
        )
