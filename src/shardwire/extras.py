"""Optional dependencies."""

import importlib
from typing import Any

_EXTRAS = {"distributed": "dask", "google": "protobuf", "matplotlib": "plot", "pandas": "pandas"}


class MissingExtraError(ImportError):
    pass


def require(module: str) -> Any:
    """Imports a module, or says what to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        extra = _EXTRAS[module.partition(".")[0]]
        package = "protobuf" if extra == "protobuf" else module.partition(".")[0]
        raise MissingExtraError(
            f"this needs {package}: run `pip install {package}` (the extra shardwire[{extra}])"
        ) from error
