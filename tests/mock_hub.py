"""A Hugging Face hub on loopback, which can also act as a mirror, fail, or refuse as a proxy."""

import hashlib
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import huggingface_hub
from huggingface_hub import constants

COMMIT = "c0ffee" + "0" * 34


class MockHub(ThreadingHTTPServer):
    """Serves the models in `folder`/ORG/NAME."""

    def __init__(self, folder, monkeypatch):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self._monkeypatch = folder, monkeypatch
        self.address = f"127.0.0.1:{self.server_port}"
        self.is_mirror = False  # a mirror's 404 has none of the hub's headers
        self.is_gated = False
        self.failures = {}  # an HTTP status for a file's name, or for "*"
        self.requests = []

    def use_endpoint(self, endpoint):
        self._monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        self._monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        _close_connections()

    def become_a_refusing_proxy(self):
        self._monkeypatch.setenv("https_proxy", f"http://{self.address}")
        self.use_endpoint(f"https://{self.address}")

    def go_offline(self):
        self._monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


class _Handler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self._answer(403)

    def do_GET(self):
        hub = self.server
        model, _, rest = self.path.removeprefix("/").partition("/resolve/")
        name = rest.partition("/")[2]
        file = hub.folder / model / name
        hub.requests.append(f"{model}/{name}")
        if status := hub.failures.get(name, hub.failures.get("*")):
            self._answer(status)
        elif hub.is_gated:
            self._answer(401, {"X-Error-Code": "GatedRepo"})
        elif file.is_file():
            content = file.read_bytes()
            self._answer(200, {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(content).hexdigest()}, content)
        elif hub.is_mirror:
            self._answer(404)
        elif (hub.folder / model).is_dir():
            self._answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        else:
            self._answer(404, {"X-Error-Code": "RepoNotFound"})

    do_HEAD = do_GET

    def _answer(self, status, headers=None, content=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


def _close_connections():
    """The library's HTTP client reads the proxy settings when it is made."""
    getattr(huggingface_hub, "close_session", lambda: None)()


@contextmanager
def serving(folder, monkeypatch):
    """Point the hub library at a new `MockHub` and at an empty cache, both in `folder`."""
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy", "hf_token"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    retry_at_once = SimpleNamespace(**vars(time) | {"sleep": lambda _: None})
    monkeypatch.setattr("huggingface_hub.utils._http.time", retry_at_once)
    with MockHub(folder / "models", monkeypatch) as hub:
        hub.use_endpoint(f"http://{hub.address}")
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
            _close_connections()
