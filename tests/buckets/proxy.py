"""An unreliable way to a store on loopback. Prints its port, and then a line for each request."""

import argparse
import http.client
import random
import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("store", type=int, help="its port")
parser.add_argument("--refuse", type=float, default=0, help="the share that gets 503")
parser.add_argument("--lose", type=float, default=0, help="the share whose reply is lost or cut")
parser.add_argument("--let-win", help="a method whose losers are told that they have won")
parser.add_argument("--certificate", help="a file with one and its key, for TLS")
options = parser.parse_args()
chance = random.Random(0)

SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Reduce your request rate.</Message></Error>"


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def note(self, outcome):
        sys.stdout.write(f"{outcome} {self.command} {self.path}\n")  # In one piece, among threads.

    def ask_store(self, body):
        store = http.client.HTTPConnection("127.0.0.1", options.store)
        try:
            store.request(self.command, self.path, body, dict(self.headers))
            reply = store.getresponse()
            return reply.status, reply.getheaders(), reply.read()
        except (OSError, http.client.HTTPException):
            return 502, [], b""
        finally:
            store.close()

    def answer(self, status, headers, body, is_cut=False):
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("content-length", "transfer-encoding", "connection"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if is_cut else body)

    def relay(self):
        size = int(self.headers.get("Content-Length", 0))
        body, fate = self.rfile.read(size), chance.random()
        if len(body) < size:  # Its sender has been killed.
            self.close_connection = True
            return
        if fate < options.refuse:
            self.note("refused")
            self.answer(503, [], SLOW_DOWN)
            return
        status, headers, reply = self.ask_store(body)
        if status == 412 and self.command == options.let_win:
            status, reply = 200, b""
        self.close_connection = is_lost = fate > 1 - options.lose
        self.note("lost" if is_lost else status)
        if not is_lost or (self.command == "GET" and chance.random() < 0.5):
            self.answer(status, headers, reply, is_lost)

    do_GET = do_PUT = do_POST = do_DELETE = relay


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, address):
        if not isinstance(sys.exc_info()[1], OSError):  # Clients are killed, and distrust us.
            super().handle_error(request, address)


server = Server(("127.0.0.1", 0), Relay)
if options.certificate:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(options.certificate)
    server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
