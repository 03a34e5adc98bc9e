"""An OAuth server and a handler behind it, both judged by oauthlib.

Its arguments are the port, and the seconds that a token lasts.
It prints a line for each token that it grants, and for each call that it refuses.
"""

import sys
import time
from base64 import b64decode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote_plus

from oauthlib.oauth2 import BackendApplicationServer, RequestValidator

expiries = {}


class Validator(RequestValidator):
    def authenticate_client(self, request):
        login = b64decode(request.headers["Authorization"].removeprefix("Basic ")).decode()
        request.client = SimpleNamespace(client_id="siding")
        return [unquote_plus(part) for part in login.split(":")] == ["siding", "a+b:c/marker"]

    def validate_grant_type(self, *args):
        return True

    def validate_scopes(self, client_id, scopes, *args):
        return scopes == ["orders"]

    def save_bearer_token(self, token, request):
        expiries[token["access_token"]] = time.time() + token["expires_in"]
        print("granted", token["access_token"], flush=True)

    def validate_bearer_token(self, token, scopes, request):
        return expiries.get(token, 0) > time.time()


oauth = BackendApplicationServer(Validator(), token_expires_in=int(sys.argv[2]))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        url, headers = f"https://localhost{self.path}", dict(self.headers)
        if self.path == "/token":
            _, body, status = oauth.create_token_response(url, "POST", body, headers)
        elif not oauth.verify_request(url, "POST", None, headers)[0]:
            print("refused", flush=True)
            status = 401
        else:
            status = 200
            if body == "Revoke":
                expiries.clear()
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    do_OPTIONS = do_POST


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
