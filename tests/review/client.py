"""An HTTP client for a review server."""

import json
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit


class Client:
    def __init__(self, url, server=None):
        self.url, self.server = urlsplit(url), server

    def send_request(self, path, body=None, headers=None):
        """`path` is relative to the page, unless it starts with a slash. The response's body is its `content`."""
        with closing(HTTPConnection(self.url.netloc, timeout=60)) as connection:
            target = path if path.startswith("/") else self.url.path + path
            connection.request("GET" if body is None else "POST", target, body, headers or {})
            response = connection.getresponse()
            response.content = response.read()
        return response

    def request_json(self, path, body=None, status=200):
        response = self.send_request(f"api/{path}", body)
        assert status in (None, response.status), response.content
        return json.loads(response.content)

    def get_photo_id(self, name):
        return next(row["id"] for row in self.request_json("photos")["photos"] if row["name"] == name)

    def open_photo(self, name, status=200):
        return self.request_json(f"photos/{self.get_photo_id(name)}", status=status)

    def edit_photo(self, photo, edit_type, status=200, **fields):
        body = json.dumps({"revision": photo["revision"], "edit": {"type": edit_type, **fields}})
        return self.request_json(f"photos/{photo['id']}/edits", body, status)
