"""An HTTP CONNECT proxy that takes every host's name for loopback."""

import select
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        proxy = self.server
        if proxy.password and self.headers["Proxy-Authorization"] != f"Basic {proxy.password}":
            self.send_error(407)
            return
        proxy.targets.append(self.path)
        port = int(self.path.rpartition(":")[2])
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
            self.send_response(200)
            self.end_headers()
            other = {self.connection: far, far: self.connection}
            while data := (end := select.select(other, [], [])[0][0]).recv(65536):
                proxy.carried += data
                other[end].sendall(data)

    def log_message(self, *_):
        pass


@contextmanager
def tunnel(password=None):
    """Yields the proxy, with its `address`, the `targets` asked for and the bytes `carried`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        proxy.address = f"127.0.0.1:{proxy.server_port}"
        proxy.password, proxy.targets, proxy.carried = password, [], bytearray()
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
