"""Arguments, and what becomes of errors."""

import errno
import gc
import io
import os
import re
import sys
from collections.abc import Callable
from decimal import Decimal
from functools import partial, wraps
from typing import Any

import click

import shardwire
from shardwire.cli.status import FAILED, INTERRUPTED, WRONG_CALL
from shardwire.files import Blocking
from shardwire.text import printable


def _dims(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> dict[str, int]:
    pairs = [re.fullmatch(r"\s*(.*\S)\s*=\s*([0-9]{1,18})\s*", text) for each in given for text in each.split(",")]
    if not all(pairs):
        raise click.BadParameter("write NAME=SIZE, as in batch=8")
    return {pair[1]: int(pair[2]) for pair in pairs if pair}


def _mesh(context: click.Context, parameter: click.Parameter, given: str | None) -> dict[str, int] | None:
    if given is None:
        return None
    axes = _dims(context, parameter, (given,))
    if len(axes) != given.count(",") + 1:
        raise click.BadParameter("name each axis once")
    return axes


def _copies(context: click.Context, parameter: click.Parameter, given: str | None) -> int | list[str]:
    if given is None or re.fullmatch(r"\s*[0-9]{1,18}\s*", given):
        return int(given or 1)
    if not all(axes := [axis.strip() for axis in given.split(",")]):
        raise click.BadParameter("write a number, or mesh axes such as data,fsdp")
    return axes


def _growth(context: click.Context, parameter: click.Parameter, given: str | None) -> float | None:
    if given is not None and not re.fullmatch(r"[0-9]*\.?[0-9]+%?", given):
        raise click.BadParameter("write a number of percent, such as 5")
    return None if given is None else float(given.rstrip("%"))


def _shape(context: click.Context, parameter: click.Parameter, given: str) -> list[int]:
    inside = re.sub(r"^\w*\[|\](\{.*\})?$|^\(|,?\s*\)$", "", given.strip()).strip()
    sizes = re.split(r"\s*[,x×]\s*|\s+", inside) if inside else []
    if not all(re.fullmatch("[0-9]{1,18}", size) for size in sizes):
        raise click.BadParameter("write the sizes with commas, as in 8,16")
    return list(map(int, sizes))


def _bytes(context: click.Context, parameter: click.Parameter, given: str | None) -> int | None:
    if given is None:
        return None
    match = re.fullmatch(r"(?i)\s*([0-9][0-9_]*(?:\.[0-9]+)?(?:e[0-9]{1,2})?)\s*(?:([kmgtp])(i?))?b?\s*", given)
    if not match:
        raise click.BadParameter("write a number of bytes, as in 1000000, 80GB or 16GiB")
    return int(Decimal(match[1]) * (1024 if match[3] else 1000) ** " kmgtp".index((match[2] or " ").lower()))


def _percent(context: click.Context, parameter: click.Parameter, given: str | None) -> float | None:
    if given is not None and not (re.fullmatch(r"[0-9]*\.?[0-9]+%?", given) and float(given.rstrip("%")) <= 100):
        raise click.BadParameter("write a number from 0 to 100")
    return None if given is None else float(given.rstrip("%"))


def _picture(context: click.Context, parameter: click.Parameter, given: str | None) -> str | None:
    if given is not None and os.path.splitext(given)[1].lower() not in (".png", ".svg", ".pdf"):
        raise click.BadParameter("end the name with .png, .svg or .pdf")
    return given


_paths = click.argument("paths", nargs=-1, required=True, metavar="PATH...")
_dim = click.option(
    "--dim", "--dims", "dims", multiple=True, metavar="NAME=SIZE", callback=_dims, help="Bind a symbolic size of ONNX."
)
_mesh_option = partial(click.option, "--mesh", metavar="data=2,model=4", callback=_mesh)
_size = partial(click.option, metavar="SIZE", callback=_bytes)


def _scan_options(command: Callable[..., int]) -> Any:
    """Hands the options of a scan to the command as one."""

    @_dim
    @click.option("--module", "--modules", "modules", metavar="GLOB", help="Keep only the XLA programs of such a name.")
    @_mesh_option(help="Name the axes of programs whose files have no names.")
    @wraps(command)
    def with_options(dims: dict[str, int], modules: str | None, mesh: Any, phases: str = "last", **others: Any) -> int:
        from shardwire.formats.declarations import Options

        try:
            options = Options.of(dims, phases, modules, mesh)
        except ValueError as error:
            raise click.UsageError(printable(str(error))) from None
        return command(options=options, **others)

    return with_options


_phases = click.option(
    "--phases",
    type=click.Choice(["last", "all"]),
    default="last",
    help="With `all`, read each dumped phase of an XLA program as a model.",
)
_format = click.option(
    "--format",
    "form",
    type=click.Choice(["table", "json", "csv"]),
    default="table",
    help="For people, or for programs.",
)
_all = partial(click.option, "--all", "shows_all", is_flag=True)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(shardwire.__version__, prog_name="shardwire")
def cli() -> None:
    """See which device holds what in ONNX models, XLA/JAX dumps and TensorFlow's clusters.

    Exits with 0 on success; with 1 for a broken file, a failed check or a difference; and with 2 for a wrong call, or
    when there is no model to read.
    """


@cli.command(short_help="Whether each model fits, what it sends, and what it holds.")
@_paths
@_scan_options
@_phases
@click.option("--top", type=click.IntRange(1), metavar="N", help="Rows in each list. By default 3 to 5.")
@_all(help="Show each of many models, and not only the heaviest.")
@click.option("--table", metavar="NAME", help="Print one table, such as files or memory. CSV gives tensors by default.")
@_format
def report(**options: Any) -> int:
    """Whether each model fits, what it sends, what each device holds, and TensorFlow's clusters.

    A PATH is a file, folder, glob, archive or URL, or - for standard input. Of many models it gives a summary, and
    then the heaviest.
    """
    from shardwire.cli.commands import run_report

    return run_report(**options)


@cli.command()
@_paths
@_scan_options
@_phases
@click.option(
    "--max-replicated-percent",
    metavar="P",
    callback=_percent,
    help="Fail if more of the weights' bytes are held more than once.",
)
@click.option(
    "--allow-copies", metavar="N|AXES", callback=_copies, help="So many copies, or those over such axes, are fine."
)
@_size("--max-device-bytes", help="Fail if a device needs more, such as 80GB. For ONNX, only weights count.")
@_size("--max-weight-bytes", help="Fail if a device holds more of weights and parameters.")
@_size("--max-sent-bytes", help="Fail if a device sends more in a step.")
@_all(help="List every finding, and not only the first of each rule.")
@_format
def check(**options: Any) -> int:
    """Find invalid and suspicious annotations. Fails on errors, and over a limit."""
    from shardwire.cli.commands import run_check

    return run_check(**options)


@cli.command(short_help="What changed between two files or two folders.")
@click.argument("old")
@click.argument("new")
@_scan_options
@click.option(
    "--max-growth", metavar="P", callback=_growth, help="Fail only if memory or traffic grew by more percent."
)
@_format
def diff(**options: Any) -> int:
    """What differs in memory, traffic, weights, parameters and outputs. Either side may be a baseline."""
    from shardwire.cli.review import run_diff

    return run_diff(**options)


@cli.command(short_help="Save what diff compares, as JSON for git.")
@_paths
@click.option("--to", required=True, type=click.Path(dir_okay=False), metavar="FILE", help="Such as plan.json.")
@_scan_options
def baseline(**options: Any) -> int:
    """Save what diff compares of the models, as JSON for git. diff then takes that file in their place."""
    from shardwire.cli.review import run_baseline

    return run_baseline(**options)


@cli.command(short_help="Who holds which slice, for one sharding.")
@click.argument("sharding")
@click.option("--shape", required=True, callback=_shape, metavar="8,16", help="The tensor's global shape.")
@click.option(
    "--devices",
    "--num-devices",
    "devices",
    type=int,
    metavar="N",
    help="For a sharding that does not tell, such as {replicated}.",
)
@_mesh_option(help="The sizes of the axes that a PartitionSpec names.")
@click.option(
    "--plot",
    type=click.Path(dir_okay=False),
    callback=_picture,
    help="Also draw the grid into this PNG, SVG or PDF file.",
)
@_format
def show(**options: Any) -> int:
    """Who holds which slice, for a sharding as XLA, JAX or Shardy prints it, such as '{devices=[2,4]<=[8]}'."""
    from shardwire.cli.commands import run_show

    return run_show(**options)


@cli.command()
@_paths
@click.option(
    "--to", required=True, type=click.Path(file_okay=False), metavar="DIR", help="Gets DIR/<table>/*.parquet."
)
@_scan_options
@_phases
@click.option("--scheduler", metavar="ADDRESS", help="Run on the workers of this Dask cluster.")
@_format
def export(**options: Any) -> int:
    """Write the tables as Parquet datasets. Run it again to finish or refresh them."""
    from shardwire.cli.commands import run_export

    return run_export(**options)


@cli.command(short_help="Print protobuf messages as a table.")
@click.argument("type_name", metavar="TYPE")
@click.argument(
    "files", nargs=-1, required=True, metavar="FILE...", type=click.Path(exists=True, dir_okay=False, allow_dash=True)
)
@click.option(
    "--delimited/--single", default=None, help="A stream, or one message a file. By default the contents decide."
)
@click.option(
    "--framing", type=click.Choice(["varint", "fixed32"]), help="A stream, with such lengths. fixed32 is big-endian."
)
@click.option("--header", type=click.Choice(["confluent"]), help="What stands before each message.")
@click.option("--fields", metavar="A,B.C", help="Decode only these.")
@click.option("--explode", metavar="PATH", help="A row for each element at this path.")
@click.option(
    "--descriptors",
    "--proto",
    "descriptors",
    type=click.Path(exists=True, dir_okay=False),
    help="A .proto file or a FileDescriptorSet that defines TYPE.",
)
@click.option("--enums", type=click.Choice(["numbers", "names"]), default="numbers", help="By default numbers.")
@click.option("--well-known", is_flag=True, help="Give timestamps, durations, wrappers and maps as such.")
@click.option(
    "--unknown",
    type=click.Choice(["auto", "keep", "drop"]),
    default="auto",
    help="Whether fields that TYPE lacks get _unknown columns.",
)
@_all(help="Print every row, and every cell whole.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "json", "ndjson", "csv", "parquet"]),
    help="By default a table, or as the name after --to says.",
)
@click.option(
    "--to", "--output", "-o", "to", type=click.Path(dir_okay=False), metavar="FILE", help="Such as rows.parquet."
)
def decode(**options: Any) -> int:
    """A message file, a stream or a model's messages of one TYPE, such as ShardingSpecProto, as a table."""
    from shardwire.cli.decode.command import run_decode

    return run_decode(**options)


def _fail(message: object, status: int) -> int:
    click.echo(f"Error: {printable(str(message))}", err=True)
    return status


def run(arguments: list[str] | None = None) -> int:
    try:
        status: int = cli.main(arguments, "shardwire", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        return INTERRUPTED
    except ImportError as error:  # an extra is missing, or the kernels cannot run here
        return _fail(error, WRONG_CALL)
    except OSError as error:
        if error.errno in (errno.EPIPE, errno.ENOSPC):  # Or the flush at exit would fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if error.errno == errno.EPIPE:
            return FAILED
        message = ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
        return _fail(message, WRONG_CALL if isinstance(error, FileNotFoundError | FileExistsError) else FAILED)
    except ValueError as error:
        return _fail(error, FAILED)
    except MemoryError:
        return _fail("out of memory", FAILED)
    return status


def _on_unraisable(lost: "sys.UnraisableHookArgs") -> None:
    """Ctrl-C within one of LLVM's callbacks cannot be raised, and would leave the compiler to fail with a traceback."""
    if issubclass(lost.exc_type, KeyboardInterrupt):
        if os.isatty(2):
            os.write(2, b"\x1b[?25h\n")  # Shows the cursor, which a progress bar hides.
        os._exit(INTERRUPTED)
    sys.__unraisablehook__(lost)


def main() -> None:
    # Imports make a few hundred thousand objects that live to the end. Searching them for cycles, as they come and
    # again at exit, would be over a third of a short run.
    gc.set_threshold(100_000)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    if os.name == "posix" and not os.get_blocking(1):  # Python would drop what a full pipe refuses.
        output = io.FileIO(1, "w", closefd=False)
        sys.stdout = io.TextIOWrapper(io.BufferedWriter(Blocking(output)), "utf-8", line_buffering=output.isatty())
    sys.unraisablehook = _on_unraisable
    status = run()
    gc.freeze()
    sys.exit(status)
