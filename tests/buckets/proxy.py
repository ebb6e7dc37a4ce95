"""An unreliable way to a store on loopback. Prints its port, and then a line for each request."""

import argparse
import http.client
import os
import random
import re
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("store", type=int, help="its port")
parser.add_argument("--refuse", type=float, default=0, help="the share that gets 503")
parser.add_argument("--lose", type=float, default=0, help="the share whose reply is lost or cut")
parser.add_argument("--damage", action="store_true", help="flip a bit in the first put to a URL")
parser.add_argument("--hold", help="requests that match get no reply while the file 'hold' exists")
parser.add_argument("--delay", help="those that match, but the first, wait for 'hold' to go")
parser.add_argument("--lack", help="a header that gets 501")
parser.add_argument("--demand", help="a header without which no object is begun, as by a policy")
parser.add_argument("--expired", help="a file that lists the ids of keys that have expired")
parser.add_argument("--let-win", help="a method whose losers are told that they have won")
parser.add_argument("--certificate", help="a file with one and its key, for TLS")
options = parser.parse_args()
chance = random.Random(0)

first_delayed = threading.Lock()
damaged: set[str] = set()


def await_release():
    while os.path.exists("hold"):
        time.sleep(0.01)


class Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def note(self, outcome):
        line = f"{outcome} {self.command} {self.path} {self.key_id()}\n"
        sys.stdout.write(line)  # In one piece, among threads.

    def key_id(self):
        return re.search("Credential=([^/]*)", self.headers["Authorization"])[1]

    def matches(self, pattern):
        return pattern and re.search(pattern, f"{self.command} {self.path}")

    def objection(self, fate):
        if fate < options.refuse:
            return 503, "SlowDown"
        if options.expired and self.key_id() in Path(options.expired).read_text().split():
            return 400, "ExpiredToken"
        if options.lack and options.lack in self.headers:
            return 501, "NotImplemented"
        if options.demand and self.matches(r"^PUT [^?]*$|^POST .*\?uploads="):
            return None if options.demand in self.headers else (403, "AccessDenied")
        return None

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
        if objection := self.objection(fate):
            self.note("refused")
            self.answer(objection[0], [], f"<Error><Code>{objection[1]}</Code></Error>".encode())
            return
        if self.command == "PUT" and body and options.damage and self.path not in damaged:
            damaged.add(self.path)
            self.note("damaged")
            body = bytes([body[0] ^ 1]) + body[1:]
        if self.matches(options.delay) and not first_delayed.acquire(blocking=False):
            self.note("delayed")
            await_release()
        if options.hold:
            self.note("asked")
        status, headers, reply = self.ask_store(body)
        if self.matches(options.hold) and os.path.exists("hold"):
            self.note("held")
            await_release()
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
