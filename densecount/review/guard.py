"""Access control: only the browser that has the printed URL may use the server."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

HOST = "127.0.0.1"
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class AccessGuard:
    """Checks `Host`, `Origin` and the token, which is the first component of every path.

    It is not a cookie, because a browser sends a cookie to every other port of the host too.
    """

    def __init__(self, app: ASGIApp, port: int, token: str) -> None:
        self._app, self._token = app, token
        self._hosts = {f"{name}:{port}".removesuffix(":80") for name in (HOST, "localhost")}
        # Other users can read a browser's command line, so it gets a token that works once.
        self._launch_token: str | None = secrets.token_urlsafe(24)
        self.url, self.launch_url = (f"http://{HOST}:{port}/{each}/" for each in (token, self._launch_token))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(SECURITY_HEADERS)
            await send(message)

        await (self._intercept_request(scope) or self._app)(scope, receive, send_with_headers)

    def _intercept_request(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if host not in self._hosts:
            return _refuse_request(scope, "The Host header does not name this server.")
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return _refuse_request(scope, "The request comes from another origin.")
        token = scope["path"].removeprefix("/").partition("/")[0].encode(errors="replace")
        if secrets.compare_digest(token, self._token.encode()):
            return None
        if self._launch_token and secrets.compare_digest(token, self._launch_token.encode()):
            self._launch_token = None
            return RedirectResponse(self.url)
        return _refuse_request(
            scope, "This link is incomplete or has expired. Open the URL that densecount review printed."
        )


def _refuse_request(scope: Scope, message: str) -> Response:
    if "/api/" in scope["path"]:
        return JSONResponse({"error": message, "code": "forbidden"}, 403)
    return PlainTextResponse(message, 403)
