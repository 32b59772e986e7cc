"""Makes a wheel require the PyTorch release that it was built for. pyproject.toml names this."""

from collections.abc import Mapping
from importlib import metadata


def dynamic_metadata(_settings: object, _project: object) -> Mapping[str, list[str]]:
    try:
        # Without its local part, such as +cu130, which no index is asked for.
        release = metadata.version("torch").partition("+")[0]
    except metadata.PackageNotFoundError:
        # An sdist needs no PyTorch, and a wheel's build stops with CMake's explanation.
        return {"dependencies": ["torch"]}
    return {"dependencies": [f"torch=={release}"]}


def dynamic_wheel(_settings: object) -> Mapping[str, bool]:
    """An sdist's requirement does not bind the wheels that are built from it."""
    return {"dependencies": True}
