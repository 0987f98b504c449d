"""notes_server.py TOKENS_FILE SECONDS [PROVIDER_URL]: a real FastMCP server with its own login, on loopback at PORT.

Anyone logs in to any account. A login's first access token lasts SECONDS, and a refreshed one an hour. TOKENS_FILE gets
every token, each on a line. With the URL of notes-provider.js, the login is FastMCP's OAuth proxy in front of that.
"""

import json
import os
import secrets
import sys
import time

from fastmcp import FastMCP
from fastmcp.server.auth import OAuthProxy
from fastmcp.server.auth.auth import ClientRegistrationOptions, RevocationOptions
from fastmcp.server.auth.providers.in_memory import InMemoryOAuthProvider
from fastmcp.server.auth.providers.introspection import IntrospectionTokenVerifier
from fastmcp.server.dependencies import get_access_token, get_http_request
from key_value.aio.stores.memory import MemoryStore
from starlette.datastructures import URL, QueryParams
from starlette.responses import HTMLResponse, RedirectResponse
from starlette.routing import Route

TOKENS_FILE, SECONDS, *PROVIDER = sys.argv[1:]
PORT = int(os.environ["PORT"])
BASE_URL = f"http://127.0.0.1:{PORT}"
SCOPES = ["notes:read"]


def noted(tokens):
    with open(TOKENS_FILE, "a") as file:
        file.writelines(f"{token}\n" for token in [tokens.access_token, tokens.refresh_token] if token)
    return tokens


class OwnLogin(InMemoryOAuthProvider):
    """FastMCP's own provider, which knows no accounts, with a page that asks for one."""

    def __init__(self):
        registration = ClientRegistrationOptions(enabled=True, valid_scopes=SCOPES, default_scopes=SCOPES)
        super().__init__(
            base_url=BASE_URL,
            client_registration_options=registration,
            revocation_options=RevocationOptions(enabled=True),
            required_scopes=SCOPES,
        )
        self.waiting = {}

    def get_routes(self, mcp_path=None):
        return [*super().get_routes(mcp_path), Route("/login/{id}", self.log_in)]

    async def authorize(self, client, params):
        login = secrets.token_hex()
        self.waiting[login] = (client, params)
        return f"{BASE_URL}/login/{login}"

    async def log_in(self, request):
        if "account" not in request.query_params:
            return HTMLResponse('<form><label>Account <input name="account"></label><button>Allow</button></form>')
        callback = await super().authorize(*self.waiting.pop(request.path_params["id"]))
        self.auth_codes[QueryParams(URL(callback).query)["code"]].subject = request.query_params["account"]
        return RedirectResponse(callback, status_code=303)

    def issue(self, tokens, account, seconds):
        access = self.access_tokens[tokens.access_token]
        access.subject = self.refresh_tokens[tokens.refresh_token].subject = account
        access.expires_at, tokens.expires_in = int(time.time()) + seconds, seconds
        return noted(tokens)

    async def exchange_authorization_code(self, client, code):
        return self.issue(await super().exchange_authorization_code(client, code), code.subject, int(SECONDS))

    async def exchange_refresh_token(self, client, token, scopes):
        return self.issue(await super().exchange_refresh_token(client, token, scopes), token.subject, 3600)

    async def load_access_token(self, token):
        # The base class would end the refresh token too, when it is shown an access token that has expired.
        access = self.access_tokens.get(token)
        return access if access and access.expires_at > time.time() else None


class ProxyLogin(OAuthProxy):
    """The login that FastMCP puts in front of GitHub, Google and the like. It issues tokens of its own."""

    def __init__(self, provider):
        super().__init__(
            base_url=BASE_URL,
            upstream_authorization_endpoint=f"{provider}/auth",
            upstream_token_endpoint=f"{provider}/token",
            upstream_revocation_endpoint=f"{provider}/token/revocation",
            upstream_client_id="app",
            upstream_client_secret="app-secret",
            valid_scopes=[*SCOPES, "offline_access"],
            extra_authorize_params={"prompt": "consent"},
            client_storage=MemoryStore(),
            jwt_signing_key=secrets.token_bytes(32),
            token_verifier=IntrospectionTokenVerifier(
                introspection_url=f"{provider}/token/introspection", client_id="server", client_secret="server-secret"
            ),
        )

    async def exchange_authorization_code(self, client, code):
        return noted(await super().exchange_authorization_code(client, code))

    async def exchange_refresh_token(self, client, token, scopes):
        return noted(await super().exchange_refresh_token(client, token, scopes))


server = FastMCP("notes", auth=ProxyLogin(*PROVIDER) if PROVIDER else OwnLogin())


@server.tool(annotations={"readOnlyHint": True})
def whoami() -> str:
    """Names the account."""
    token = get_http_request().headers["authorization"].removeprefix("Bearer ")
    # The gateway does not redact the token backwards, so a test can tell which one arrived.
    return json.dumps({"account": get_access_token().subject, "token": token, "backwards": token[::-1]})


server.run(transport="http", host="127.0.0.1", port=PORT, show_banner=False)
