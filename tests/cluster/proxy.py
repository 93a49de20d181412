"""A proxy on loopback that makes a storage server misbehave."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


def refusal(status, code):
    body = f"<Error><Code>{code}</Code><Message>Injected.</Message></Error>"
    return f"HTTP/1.1 {status} No\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n{body}".encode()


def _pipe(source, sink):
    with suppress(OSError):
        while block := source.read1(1 << 16):
            sink.sendall(block)
        sink.shutdown(socket.SHUT_WR)


class _Relay(socketserver.StreamRequestHandler):
    def handle(self):
        head = b"".join(iter(lambda: (line := self.rfile.readline()).strip() and line, b""))
        if not head:
            return
        if answer := self.server.interfere(head.decode()):
            with suppress(OSError):
                self.wfile.write(answer)
                self.rfile.read()
            return
        with socket.create_connection(("127.0.0.1", self.server.behind)) as server:
            server.sendall(head + b"Connection: close\r\n\r\n")
            threading.Thread(target=_pipe, args=(self.rfile, server), daemon=True).start()
            _pipe(server.makefile("rb"), self.connection)


@contextmanager
def proxy_for(port):
    """Its `interfere` gets the head of each request, may take its time, and may return an answer."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay) as proxy:
        proxy.daemon_threads, proxy.behind, proxy.interfere = True, port, lambda head: None
        proxy.socket.listen(128)
        proxy.address = f"127.0.0.1:{proxy.server_address[1]}"
        threading.Thread(target=proxy.serve_forever, args=[0.05], daemon=True).start()
        yield proxy
        proxy.shutdown()
