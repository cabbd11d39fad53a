"""URLs, against a real S3 server and a web server on this machine's loopback."""

import contextlib
import functools
import http.server
import shutil
import socket
import subprocess
import threading
import time

import fsspec
import pytest

import shardwire as sw
from shardwire.protos.onnx import ShardingSpecProto
from tests.support.files import exported, scan_and_hear
from tests.support.models import model, node, spec
from tests.support.upb import DATA, EXAMPLES

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")
STALE = 0.3  # seconds, after which the server has forgotten what a folder held
DUMP = DATA / "gpu_text"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not shutil.which("rclone"):
        pytest.skip("rclone is not installed")
    root = tmp_path_factory.mktemp("s3")
    (root / "runs").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["rclone", "serve", "s3", root, "--addr", f"127.0.0.1:{port}", "--auth-key", "key,secret"]
    with subprocess.Popen(
        [*command, "--dir-cache-time", "100ms", "--etag-hash", "", "--config", ""], stderr=subprocess.DEVNULL
    ) as process:
        for _ in range(300):
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        yield root / "runs", f"http://127.0.0.1:{port}"
        process.kill()


@pytest.fixture
def bucket(server, monkeypatch):
    """The folder behind `s3://runs`."""
    folder, endpoint = server
    settings = {"endpoint_url": endpoint, "key": "key", "secret": "secret"}
    monkeypatch.setitem(fsspec.config.conf, "s3", settings)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name, value in settings.items():  # for workers
        monkeypatch.setenv(f"FSSPEC_S3_{name.upper()}", value)
    return folder


def test_a_folder_a_pattern_and_an_archive(bucket):
    shutil.copytree(DUMP, bucket / "a/dump")
    shutil.make_archive(bucket / "a/run", "gztar", DUMP)
    time.sleep(STALE)
    for url in ("s3://runs/a/dump", "s3://runs/a/dump/", "s3://runs/a/*/*.txt", "s3://runs/a/run.tar.gz"):
        summary = sw.scan(url).summary()
        assert summary.drop("file").equals(sw.scan(DUMP).summary().drop("file"))
        assert summary["file"][0].startswith("s3://runs/a/")
    with pytest.raises(FileNotFoundError):
        sw.scan("s3://runs/a/nothing")


def test_streams_baselines_and_extract(bucket):
    shutil.copy(EXAMPLES / "onnx/decoder.onnx", bucket)
    time.sleep(STALE)
    specs, _ = sw.extract(ShardingSpecProto, "s3://runs/decoder.onnx")
    assert sw.write_delimited("s3://runs/specs.zst", specs) == len(specs) > 0
    assert sw.read_delimited(ShardingSpecProto, "s3://runs/specs.zst") == specs
    sw.baseline(DUMP, "s3://runs/plan.json")
    assert sw.diff("s3://runs/plan.json", DUMP).is_empty()


def test_two_workers_export_from_and_to_a_bucket(bucket):
    distributed = pytest.importorskip("distributed")
    shutil.copytree(EXAMPLES / "xla", bucket / "b")
    time.sleep(STALE)
    with distributed.Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as client:
        sw.export("s3://runs/b", "s3://runs/tables", scheduler=client)
    assert exported("summary", bucket / "tables").drop("file").equals(sw.scan(bucket / "b").summary().drop("file"))
    shutil.rmtree(bucket / "b/transformer")
    time.sleep(STALE)
    sw.export("s3://runs/b", "s3://runs/tables")
    assert exported("summary", bucket / "tables").drop("file").equals(sw.scan(bucket / "b").summary().drop("file"))


def test_a_large_models_weights_are_not_fetched(bucket, monkeypatch):
    import s3fs

    nodes = [node("MatMul", f"x w{n}", f"y{n}", spec(f"w{n}", [0, 1], [(0, 2)])) for n in range(256)]
    message = model(nodes, {f"w{n}": [1024, 1024] for n in range(256)}, 2)
    tensors = list(message.graph.initializer)
    with open(bucket / "large.onnx", "wb") as file:  # Messages that follow each other merge.
        file.write(type(message)(ir_version=message.ir_version).SerializeToString())
        message.graph.ClearField("initializer")
        file.write(message.SerializeToString())
        for tensor in tensors:
            part = type(message)(graph={"initializer": [tensor]})
            part.graph.initializer[0].raw_data = bytes(4 << 20)
            file.write(part.SerializeToString())
    time.sleep(STALE)
    fetched, fetch = [], s3fs.S3FileSystem._cat_file

    async def counting(*arguments, **options):
        fetched.append(len(data := await fetch(*arguments, **options)))
        return data

    monkeypatch.setattr(s3fs.S3FileSystem, "_cat_file", counting)
    s3fs.S3FileSystem.clear_instance_cache()
    assert sw.scan("s3://runs/large.onnx").memory()["weight_bytes"].to_list() == [1 << 29] * 2
    assert 0 < sum(fetched) < 0.05 * (1 << 30)
    (bucket / "large.onnx").unlink()


class Handler(http.server.SimpleHTTPRequestHandler):
    def copyfile(self, source, target):
        with contextlib.suppress(OSError):
            target.write(source.read(100 if "cut" in self.path else -1))

    def log_message(self, *arguments):
        pass


def test_a_plain_web_server_and_a_cut_download():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=EXAMPLES)) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{web.server_port}/onnx/decoder.onnx"
        inventory = sw.scan(f"{url}?signature=hush")
        cut, told = scan_and_hear(f"{url}?cut=hush")
        web.shutdown()
    assert inventory.memory().drop("file").equals(sw.scan(EXAMPLES / "onnx/decoder.onnx").memory().drop("file"))
    assert inventory.files()["file"].to_list() == [url]
    assert cut.files()["status"].to_list() == ["error"] and "hush" not in told


def test_a_missing_driver_says_what_to_install():
    fsspec.register_implementation("shelf", "no_such_driver.FileSystem", errtxt="Install shelffs to reach shelves")
    with pytest.raises(ImportError, match="Install shelffs"):
        sw.scan("shelf://a/b")
