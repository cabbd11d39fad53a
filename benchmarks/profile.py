"""Shows where one workload's time goes, kernel by kernel. It needs Linux's `perf`."""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import numba
import pyarrow as pa

import shardwire as sw
from benchmarks import inputs
from shardwire.kernels.cache import KernelCache

SECONDS = 2
LONGEST_FUNCTION = 1 << 16  # bytes
STEPS = {
    "decode": lambda cls, payloads, array, batch: sw.decode(cls, array, threads=1),
    "decode-list": lambda cls, payloads, array, batch: sw.decode(cls, payloads, threads=1),
    "to_arrow": lambda cls, payloads, array, batch: batch.to_arrow(),
    "encode": lambda cls, payloads, array, batch: sw.encode(batch, threads=1),
}


def compiled_functions():
    """The address and name of each kernel and helper. What is inline counts for its caller."""
    modules = [module for name, module in sys.modules.items() if name.startswith("shardwire.kernels")]
    kernels = {
        each
        for module in modules
        for each in vars(module).values()
        if isinstance(each, numba.core.dispatcher.Dispatcher)
    }
    for result in (result for kernel in kernels for result in kernel.overloads.values()):
        for function in result.library.get_defined_functions():
            if address := result.library.get_pointer_to_function(function.name):
                yield address, own_name(function.name)


def own_name(mangled):
    """The last of the names that each follow their length."""
    name, rest = mangled, mangled.removeprefix("_ZN")
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        name, rest = rest[length.end() : end], rest[end:]
    return re.sub(r"_[0-9a-f]{12}$", "", name)


def sampled(call):
    """The seconds of one call, and the share of each function."""
    functions = sorted(compiled_functions())
    ends = [address for address, _ in functions[1:]] + [sys.maxsize]
    symbols = Path(f"/tmp/perf-{os.getpid()}.map")  # where perf looks
    lines = (
        f"{at:x} {min(end - at, LONGEST_FUNCTION):x} {name}\n" for (at, name), end in zip(functions, ends, strict=True)
    )
    symbols.write_text("".join(lines))
    with tempfile.TemporaryDirectory() as folder:
        samples = f"{folder}/samples"
        perf = subprocess.Popen(
            ["perf", "record", "-q", "-e", "cpu-clock", "-F", "5000", "-o", samples, "-p", str(os.getpid())]
        )
        time.sleep(0.5)
        start, calls = time.perf_counter(), 0
        while (duration := time.perf_counter() - start) < SECONDS:
            call()
            calls += 1
        perf.send_signal(signal.SIGINT)
        perf.wait()
        script = subprocess.check_output(["perf", "script", "-i", samples, "-F", "ip,sym,dso"], text=True)
    symbols.unlink()
    counts = Counter(place_of(*found) for found in re.findall(r"(?m)^\s*[0-9a-f]+ (.*) \((.*)\)$", script))
    return duration / calls, {name: count / counts.total() for name, count in counts.most_common()}


def place_of(symbol, library):
    if library.endswith(".map"):
        return symbol
    if library.startswith("[kernel"):
        return "(the system: page faults and the like)"
    return f"({re.split(r'[-.]', os.path.basename(library))[0]})"


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.profile", description=__doc__)
    parser.add_argument("workload", nargs="?", default="spec", choices=inputs.NAMES)
    parser.add_argument("--step", default="decode", choices=STEPS)
    options = parser.parse_args()
    if shutil.which("perf") is None:
        parser.error("perf is not installed: Debian has it as linux-perf")
    payloads, cls = inputs.workload(options.workload)
    arguments = cls, payloads, pa.array(payloads), sw.decode(cls, payloads)
    STEPS[options.step](*arguments)
    seconds, shares = sampled(lambda: STEPS[options.step](*arguments))
    print(f"{options.step} {options.workload}: {seconds * 1e3:.1f} ms for {sum(map(len, payloads)) / 1e6:.0f} MB")
    for name, share in shares.items():
        if share >= 0.005:
            print(f"{share * seconds * 1e3:7.2f} ms {share:5.0%}  {name}")


if __name__ == "__main__":
    # Kernels from a cache no longer know their functions.
    with mock.patch.multiple(KernelCache, load_overload=lambda *_: None, save_overload=lambda *_: None):
        main()
