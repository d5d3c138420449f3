"""A shop behind a login form, whose products come in pages by JSON POST."""

import json
import secrets
from urllib.parse import parse_qsl

from tests.support.sites import NOT_FOUND, redirect
from tests.support.web import Reply

PER_PAGE = 3


class Shop:
    def __init__(self, products=10, requests_per_login=1000):
        self.prices = {f"sku{n}": 10.5 + n for n in range(products)}
        self.logins = self.refusals = 0
        self._requests_per_login, self._sessions = requests_per_login, {}

    def __call__(self, request):
        cookies = dict(pair.split("=") for pair in request.headers.get("cookie", "").split("; ") if pair)
        if request.path == "/login":
            return self._form() if request.method == "GET" else self._log_in(request, cookies)
        if request.path == "/robots.txt":
            return NOT_FOUND
        if self._sessions.get(session := cookies.get("session"), 0) <= 0:
            return redirect("/login")
        self._sessions[session] -= 1
        return self._products(json.loads(request.body)["page"]) if request.method == "POST" else Reply(request.path)

    def expire_logins(self):
        self._sessions.clear()

    def _form(self):
        token = secrets.token_hex(4)
        return Reply(f'<form><input name="token" value="{token}"></form>', headers={"Set-Cookie": f"token={token}"})

    def _log_in(self, request, cookies):
        if dict(parse_qsl(request.body.decode())) != {"user": "u", "password": "sesame", "token": cookies.get("token")}:
            self.refusals += 1
            return Reply("no", 403)
        self.logins += 1
        self._sessions[session := secrets.token_hex(4)] = self._requests_per_login + 1
        return Reply(status=303, headers={"Location": "/account", "Set-Cookie": f"session={session}"})

    def _products(self, number):
        shown = list(self.prices.items())[(number - 1) * PER_PAGE : number * PER_PAGE]
        listing = {
            "products": [{"sku": sku, "name": sku.upper(), "price": price} for sku, price in shown],
            "next": number + 1 if number * PER_PAGE < len(self.prices) else None,
        }
        return Reply(json.dumps(listing), headers={"Content-Type": "application/json"})
