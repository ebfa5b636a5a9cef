"""A local HTTP server for download tests."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


class FileHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers.get('Range', 'bytes=0-').removeprefix('bytes=').rstrip('-'))
        server.requests.append((self.path, start))
        content = server.files.get(self.path)
        if content is None:
            return self.send_error(404)
        start = start if server.supports_ranges else 0
        if start and start >= len(content):
            return self.send_error(416)
        self.send_response(206 if start else 200)
        if start:
            self.send_header('Content-Range', f'bytes {start}-{len(content) - 1}/{len(content)}')
        self.send_header('Content-Length', len(content) - start)
        self.end_headers()
        self.wfile.write(
            content[start : server.disconnect_offsets.pop(0) if server.disconnect_offsets else None]
        )

    def log_message(self, *args):
        pass


@contextmanager
def serve_files(monkeypatch):
    """Serve `server.files`. Each of `server.disconnect_offsets` truncates one response."""
    monkeypatch.setenv('no_proxy', '127.0.0.1')
    with HTTPServer(('127.0.0.1', 0), FileHandler) as server:
        server.files, server.requests, server.disconnect_offsets, server.supports_ranges = {}, [], [], True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
