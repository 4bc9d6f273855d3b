"""Serving a review session on the loopback interface."""

import errno
import secrets
import socket

import uvicorn

from densecount.errors import UsageError
from densecount.review.guard import HOST, AccessGuard
from densecount.review.listing import PhotoList
from densecount.review.routes import create_app
from densecount.review.session import ReviewSession


class ReviewServer:
    """Listens from its creation, so `url` can be opened before `serve_requests` is called."""

    def __init__(self, session: ReviewSession, port: int = 0) -> None:
        """Port 0 selects a free one."""
        try:
            self._socket = socket.create_server((HOST, port))
        except OSError as error:
            reason = "is in use" if error.errno == errno.EADDRINUSE else "cannot be opened by this user"
            raise UsageError(f"port {port} {reason}; give another --port, or omit it to use a free one") from error
        # asyncio disables Nagle's algorithm only if a socket names its protocol, which this one does not.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        token, self._photo_list = secrets.token_urlsafe(24), PhotoList(session)
        guard = AccessGuard(create_app(session, self._photo_list, token), self._socket.getsockname()[1], token)
        self.url, self.launch_url = guard.url, guard.launch_url
        # An access log would record the token.
        config = uvicorn.Config(
            guard,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
        )
        self._server = uvicorn.Server(config)

    def serve_requests(self) -> None:
        """Block until Ctrl+C or `stop_serving`."""
        with self._socket, self._photo_list.count_in_background():
            self._server.run([self._socket])

    def stop_serving(self) -> None:
        self._server.should_exit = True
