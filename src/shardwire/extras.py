"""Optional dependencies."""

import importlib
from typing import Any

# By module: its package, and our extra that has it.
_EXTRAS = {
    "distributed": ("distributed", "dask"),
    "google": ("protobuf", "protobuf"),
    "grpc_tools": ("grpcio-tools", "protoc"),
    "matplotlib": ("matplotlib", "plot"),
    "pandas": ("pandas", "pandas"),
}


class MissingExtraError(ImportError):
    pass


def require(module: str) -> Any:
    """Imports a module, or says what to install."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package, extra = _EXTRAS[module.partition(".")[0]]
        raise MissingExtraError(
            f"this needs {package}: run `pip install {package}` (the extra shardwire[{extra}])"
        ) from error
