"""Downloads from a mock Hugging Face Hub on the loopback interface."""

import hashlib
import json
import re
import shutil
import socket
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import unquote, urlsplit

import huggingface_hub
import pytest
from huggingface_hub import constants
from safetensors.numpy import load_file, save_file
from text_checkpoints import update_json, write_json, write_sentence_checkpoint

from exemplax.train import ExemplaxError, fetch, load
from exemplax.train.pretrained import download
from exemplax.train.pretrained.hub import find_checkpoint
from exemplax.train.pretrained.loading import compute_model_fingerprint
from exemplax.train.tasks.text.loading import read_text_model

NAME = "mock-owner/model"


def compute_digest(content):
    return hashlib.sha1(content).hexdigest()


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        path = urlsplit(self.path).path
        server.requests.append((self.command, path))
        for index, (request_pattern, status, headers) in enumerate(server.failures):
            if re.search(request_pattern, f"{self.command} {path}"):
                del server.failures[index]
                return self.send_content(status, headers)
        match = re.fullmatch(f"(?:/api/models)?/{NAME}/(resolve|tree)/([^/]+)/?(.*)", path)
        if not match:
            return self.send_content(401, {"X-Error-Code": "RepoNotFound"})
        action, revision, file_name = map(unquote, match.groups())
        commits = {compute_digest(name.encode()): root for name, root in server.revisions.items()}
        commit = revision if revision in commits else compute_digest(revision.encode())
        if commit not in commits:
            return self.send_content(404, {"X-Error-Code": "RevisionNotFound"})
        root = commits[commit]
        if action == "tree":
            files = [file.relative_to(root) for file in root.rglob("*") if file.is_file()]
            tree = [{"type": "file", "path": str(file), "size": 1, "oid": "0"} for file in files]
            return self.send_content(200, {}, json.dumps(tree).encode())
        if not (root / file_name).is_file():
            return self.send_content(404, {"X-Error-Code": "EntryNotFound"})
        content = (root / file_name).read_bytes()
        headers = {"X-Repo-Commit": commit, "ETag": compute_digest(content)}
        return self.send_content(200, headers, content)

    def do_HEAD(self):
        self.do_GET()

    def send_content(self, status, headers, content=b""):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


def set_hub_port(monkeypatch, port):
    endpoint = f"http://127.0.0.1:{port}"
    url_template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", url_template)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A server with `revisions` (directories by name), one-time `failures` and `requests`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        source = write_sentence_checkpoint(tmp_path / "main", modules=["Normalize"], truncate_dim=4)
        server.revisions = {"main": source}
        server.failures = []
        server.requests = []
        set_hub_port(monkeypatch, server.server_port)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(download, "RETRY_DELAYS_SECONDS", (0, 0))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        huggingface_hub.close_session()
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
        huggingface_hub.close_session()


def cache_model_files():
    """Download the files that `AutoModel.from_pretrained` does."""
    for file_name in ("config.json", "model.safetensors"):
        huggingface_hub.hf_hub_download(NAME, file_name)


def test_partial_text_cache_is_completed_once(hub):
    cache_model_files()
    assert read_text_model(NAME).card == read_text_model(hub.revisions["main"]).card
    assert read_text_model(NAME).card.sentence_embedding.truncate_dim == 4
    hub.requests.clear()
    find_checkpoint(NAME)
    assert not hub.requests


def test_partial_image_cache_is_completed(hub, checkpoint):
    hub.revisions["main"] = checkpoint
    cache_model_files()
    assert (find_checkpoint(NAME) / "preprocessor_config.json").exists()


@pytest.mark.parametrize(
    "file_name",
    ["modules.json", "1_Pooling/config.json", "config_sentence_transformers.json", "vocab.txt"],
)
def test_missing_file_is_named_offline(hub, monkeypatch, file_name):
    (find_checkpoint(NAME) / file_name).unlink()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ExemplaxError, match=file_name):
        find_checkpoint(NAME)


def test_sharded_weights_load_like_one_file(hub, tmp_path):
    sharded = shutil.copytree(hub.revisions["main"], tmp_path / "sharded")
    tensors = load_file(sharded / "model.safetensors")
    (sharded / "model.safetensors").unlink()
    weight_map = {name: f"model-{index % 2}.safetensors" for index, name in enumerate(tensors)}
    for shard in set(weight_map.values()):
        shard_tensors = {name: tensors[name] for name in tensors if weight_map[name] == shard}
        save_file(shard_tensors, sharded / shard)
    write_json(sharded / "model.safetensors.index.json", {"weight_map": weight_map})
    hub.revisions["refs/pr/1"] = sharded
    actual, expected = (
        load(name).get_contents()["weights"] for name in (f"{NAME}@refs/pr/1", NAME)
    )
    assert all((actual[name] == expected[name]).all() for name in expected)

    stored_model = read_text_model(sharded)
    original_fingerprint = compute_model_fingerprint(stored_model)
    (sharded / "model-1.safetensors").write_bytes(b"changed")
    assert compute_model_fingerprint(stored_model) != original_fingerprint
    (sharded / "model-1.safetensors").unlink()
    with pytest.raises(ExemplaxError, match=r"shard model-1\.safetensors"):
        load(sharded)
    write_json(sharded / "model.safetensors.index.json", {"weight_map": {"a": "../outside"}})
    with pytest.raises(ExemplaxError, match=r"\.\./outside"):
        load(sharded)


def test_unreachable_hub_gives_one_error(hub, exemplax, photos, tmp_path, monkeypatch):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))  # reserved, but not listening
        set_hub_port(monkeypatch, closed_socket.getsockname()[1])
        error_line = exemplax("finetune", photos, status=2)
    assert error_line.startswith("Error: ")
    assert "facebook/dinov2-small" in error_line
    assert not (tmp_path / "runs").exists()


def test_unknown_revision_is_named(hub):
    with pytest.raises(ExemplaxError, match="v9"):
        find_checkpoint(f"{NAME}@v9")


@pytest.mark.parametrize("error_code", ["GatedRepo", "RepoNotFound"])
def test_unauthorized_error_names_token(hub, error_code):
    hub.failures = [("config", 401, {"X-Error-Code": error_code})]
    with pytest.raises(ExemplaxError, match="HF_TOKEN"):
        find_checkpoint(NAME)


def test_transient_errors_are_retried(hub):
    hub.failures = [
        ("HEAD .*config", 429, {"Retry-After": "0"}),
        ("GET .*tree", 503, {}),
        ("GET .*safetensors", 503, {}),
    ]
    assert (find_checkpoint(NAME) / "model.safetensors").exists()
    assert not hub.failures


@pytest.mark.parametrize(
    ("status", "headers", "request_count"), [(503, {}, 3), (429, {"Retry-After": "3600"}, 1)]
)
def test_retries_are_bounded(hub, status, headers, request_count):
    hub.failures = [("config", status, headers)] * 10
    with pytest.raises(ExemplaxError, match=str(status)):
        find_checkpoint(NAME)
    assert len(hub.requests) == request_count


@pytest.mark.parametrize(
    ("is_image", "key", "value"),
    [
        (True, "model_type", "unknown"),
        (False, "model_type", "unknown"),
        (False, "is_decoder", True),
    ],
)
def test_fetch_refuses_before_downloading_weights(
    hub, checkpoint, exemplax, tmp_path, is_image, key, value
):
    if is_image:
        hub.revisions["main"] = shutil.copytree(checkpoint, tmp_path / "image")
    update_json(hub.revisions["main"] / "config.json", **{key: value})
    assert key in exemplax("fetch", NAME, status=2)
    assert not any("safetensors" in path for _, path in hub.requests)


def test_fetch_checks_tensors(hub, exemplax):
    assert NAME in exemplax("fetch", NAME)
    weights_file = find_checkpoint(NAME) / "model.safetensors"
    tensors = load_file(weights_file)
    del tensors["bert.pooler.dense.bias"]
    save_file(tensors, weights_file)
    assert "pooler.dense.bias" in exemplax("fetch", NAME, status=2)


def test_pickled_repository_is_refused(hub):
    (hub.revisions["main"] / "model.safetensors").rename(
        hub.revisions["main"] / "pytorch_model.bin"
    )
    with pytest.raises(ExemplaxError, match=r"model\.safetensors"):
        find_checkpoint(NAME)


def test_timeout_too_long_for_poll_is_limited(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**9)
    assert fetch(NAME) == NAME
