"""An HTTPS server that prints its port, and notes each request's login in the file `heard`."""

import base64
import http.server
import socketserver
import ssl


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        host, port = self.headers["Host"].split(":")
        login = self.headers.get("Authorization", "")
        if login.startswith("Basic "):
            login = base64.b64decode(login[6:]).decode()
        with open("heard", "a") as heard:
            print(host, self.path, login, file=heard)
        self.send_response(401 if not login else 302 if self.path == "/away" else 200)
        self.send_header("WWW-Authenticate", 'Basic realm="test"')
        self.send_header("Location", f"https://index.test:{port}/")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


server = socketserver.ThreadingTCPServer(("", 0), Handler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("certificate", "key")
server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
print(server.server_address[1], flush=True)
server.serve_forever()
