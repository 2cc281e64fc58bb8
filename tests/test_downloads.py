"""Downloading, against a server on loopback."""

import gzip
import hashlib
import io
import os
import tarfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest

from dnntest import load_suite
from dnntest.core.errors import DataError
from dnntest.data import _downloads, catalogue, fetch, load_texts


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        name = self.path.rpartition("/")[2]
        server.asked.append(name)
        if name not in server.files:
            return self.send_error(404)
        mishap = server.mishaps.pop(0) if server.mishaps else None
        if isinstance(mishap, int):
            return self.send_error(mishap)
        if mishap == "silent":
            return self.rfile.read()  # until the client gives up
        if mishap == "hangs up":
            return None
        body = server.files[name]
        cut = server.cuts > 0
        server.cuts -= 1
        self.send_response(200)
        if server.says_length:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        time.sleep(server.pause)
        self.wfile.write(body[: len(body) // 2] if cut or mishap else body)
        if mishap == "stalls":
            self.rfile.read()

    def log_message(self, *args):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(files={}, asked=[], mishaps=[], cuts=0, says_length=True, pause=0)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        server.url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setenv("DNNTEST_MIRROR", server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("DNNTEST_OFFLINE")
        monkeypatch.setattr(_downloads, "_PAUSES", (0, 0, 0))
        yield server
        server.shutdown()


@pytest.fixture
def publish(server, monkeypatch):
    """Serve made-up files as a data set's own, with their checksums in the catalogue."""

    def publish(name, files):
        entries = catalogue.catalogue()
        entries[name]["urls"] = [server.url]
        entries[name]["downloads"]["test"] = {k: f"md5:{hashlib.md5(v).hexdigest()}" for k, v in files.items()}
        monkeypatch.setattr(catalogue, "catalogue", lambda: entries)
        server.files.update(files)
        return entries[name]

    return publish


def idx(array):
    return gzip.compress(bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes())


IMAGES = np.random.default_rng(0).integers(256, size=(200, 28, 28), dtype=np.uint8)
FILES = {"t10k-images-idx3-ubyte.gz": idx(IMAGES), "t10k-labels-idx1-ubyte.gz": idx(np.full(200, 7, np.uint8))}


def downloaded():
    return [
        path.name for path in Path(os.environ["DNNTEST_CACHE"]).rglob("*") if path.is_file() and path.name != ".lock"
    ]


@pytest.mark.parametrize("says_length", [True, False])
def test_a_download_is_read_recorded_and_not_repeated(server, publish, says_length):
    publish("mnist", FILES)
    server.says_length = says_length
    suite = load_suite("mnist")
    assert np.array_equal((suite.x[:, 0] * 255).round(), IMAGES) and set(suite.y.tolist()) == {7}
    assert (suite.origin.copy, suite.origin.items, suite.origin.published_items) == ("cache/mnist", 200, 10_000)
    load_suite("mnist")
    assert server.asked == list(FILES)


def test_a_transfer_cut_off_once_is_tried_again(server, publish):
    publish("mnist", FILES)
    server.cuts = 1
    assert len(load_suite("mnist")) == 200 and len(server.asked) == 3


@pytest.mark.parametrize(("says_length", "cause"), [(True, "cut off"), (False, "checksum is wrong")])
def test_a_transfer_always_cut_off_leaves_nothing_behind(server, publish, says_length, cause):
    publish("mnist", FILES)
    server.cuts = 99
    server.says_length = says_length
    with pytest.raises(DataError, match=cause):
        fetch("mnist")
    assert downloaded() == []
    server.cuts = 0
    assert len(load_suite("mnist")) == 200


@pytest.mark.parametrize("mishap", ["silent", "stalls", "hangs up", 503, 429])
def test_a_passing_fault_is_tried_again_after_the_next_mirror(server, publish, monkeypatch, mishap):
    name = next(iter(FILES))
    publish("mnist", FILES)["urls"] = [server.url, f"{server.url}gone-"]
    monkeypatch.delenv("DNNTEST_MIRROR")
    monkeypatch.setattr(_downloads, "_TIMEOUT", 1)
    server.mishaps = [mishap]
    assert len(load_suite("mnist")) == 200 and server.asked[:3] == [name, f"gone-{name}", name]


def test_a_missing_file_is_asked_for_once(server, publish):
    publish("mnist", FILES)
    server.files.clear()
    with pytest.raises(DataError, match="answered 404"):
        fetch("mnist")
    assert len(server.asked) == 1


def test_the_makers_next_address_is_tried(server, publish, monkeypatch):
    entry = publish("mnist", FILES)
    entry["urls"] = [f"{server.url}gone-", server.url]
    monkeypatch.delenv("DNNTEST_MIRROR")
    assert len(load_suite("mnist")) == 200 and server.asked[0].startswith("gone-")


@pytest.mark.parametrize("mode", ["text", "off"])
def test_progress_is_shown(server, publish, monkeypatch, capsys, mode):
    publish("mnist", dict(list(FILES.items())[::-1]))
    monkeypatch.setenv("DNNTEST_PROGRESS", mode)
    server.pause = 1.1
    fetch("mnist")
    assert ("t10k-images-idx3-ubyte.gz:" in capsys.readouterr().err) == (mode == "text")


def test_with_no_network_the_errors_advice_works(server, publish, monkeypatch, tmp_path):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, text in {"aclImdb/test/neg/0_2.txt": b"Dull.", "aclImdb/test/pos/0_9.txt": b"Fine."}.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text))
    publish("imdb", {"aclImdb_v1.tar.gz": packed.getvalue()})
    monkeypatch.setenv("DNNTEST_DATA", str(tmp_path))
    server.shutdown()
    server.server_close()
    with pytest.raises(DataError, match=r"no connection.*Get aclImdb_v1\.tar\.gz") as caught:
        fetch("imdb")
    assert f"put it in {tmp_path / 'imdb'}" in str(caught.value)
    (tmp_path / "imdb").mkdir()
    (tmp_path / "imdb/aclImdb_v1.tar.gz").write_bytes(packed.getvalue())
    assert load_texts("imdb").to_dict("list") == {"text": ["Dull.", "Fine."], "label": [0, 1]}
    assert len(list(tmp_path.rglob("*"))) == 2  # DNNTEST_DATA may be read-only


@pytest.mark.full
def test_the_real_mnist_files_have_the_catalogues_checksums(server, real_data, monkeypatch, tool):
    server.files = {path.name: path.read_bytes() for path in (real_data / "MNIST/raw").glob("*.gz")}
    monkeypatch.delenv("DNNTEST_DATA")
    done = tool("dnntest", "data", "fetch", "mnist")
    assert done.returncode == 0, done.stderr
    assert load_suite("mnist", split="train").y[:5].tolist() == [5, 0, 4, 1, 9]
