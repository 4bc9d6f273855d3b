"""The HTTP interface. Synchronous handlers run in Starlette's thread pool."""

import json
import mimetypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from densecount.errors import DensecountError, ImageError
from densecount.review import downloads
from densecount.review.confirming import LabelConflictError
from densecount.review.edits import EditRequest
from densecount.review.images import TileRenderer, render_thumbnail
from densecount.review.listing import PhotoList
from densecount.review.open_photo import OpenPhoto
from densecount.review.photos import Photo
from densecount.review.session import EditResult, ReviewSession, StaleRevisionError
from densecount.review.views import build_photo_view

MAX_UPLOAD_BYTES = 200_000_000
MAX_EDIT_BYTES = 100_000
STATIC_DIRECTORY = Path(__file__).with_name("static")


class Handlers:
    def __init__(self, session: ReviewSession, photo_list: PhotoList) -> None:
        self._session, self._list, self._tiles = session, photo_list, TileRenderer()

    def list_photos(self, request: Request) -> Response:
        examples_error = self._session.detectors.examples_error
        return _create_json_response(
            {"photos": self._list.get_rows(), "max_upload_bytes": MAX_UPLOAD_BYTES, "examples_error": examples_error}
        )

    async def upload_photo(self, request: Request) -> Response:
        name, content = request.query_params.get("name", ""), await request.body()
        return _create_json_response({"id": (await run_in_threadpool(self._session.add_upload, name, content)).id})

    def get_photo(self, request: Request) -> Response:
        return self._respond_with_photo(lambda: EditResult(self._open_photo(request)))

    async def edit_photo(self, request: Request) -> Response:
        photo, body = self._find_photo(request), EditRequest.model_validate_json(await request.body())
        return await run_in_threadpool(
            self._respond_with_photo, lambda: self._session.apply_edit(photo, body.revision, body.edit)
        )

    def get_tile(self, request: Request) -> Response:
        position = (request.path_params[key] for key in ("level", "column", "row"))
        with self._list.pause_counting():
            return Response(self._tiles.render_tile(self._find_photo(request), *position), media_type="image/jpeg")

    def get_thumbnail(self, request: Request) -> Response:
        return Response(render_thumbnail(self._find_photo(request)), media_type="image/jpeg")

    def get_picture(self, request: Request) -> Response:
        return Response(downloads.render_picture(self._open_photo(request)), media_type="image/jpeg")

    def get_objects_csv(self, request: Request) -> Response:
        return Response(downloads.build_objects_csv(self._open_photo(request)), media_type="text/csv")

    def get_counts_csv(self, request: Request) -> Response:
        with self._list.pause_counting():
            photos = list(self._session.photos.values())
            summaries = [(photo.name, self._list.refresh_summary(photo)) for photo in photos]
        return Response(downloads.build_counts_csv(summaries), media_type="text/csv")

    def _find_photo(self, request: Request) -> Photo:
        if photo := self._session.photos.get(request.path_params["photo_id"]):
            return photo
        raise HTTPException(404, "there is no such photo")

    def _open_photo(self, request: Request) -> OpenPhoto:
        photo = self._find_photo(request)
        try:
            return self._session.open_photo(photo)
        except ImageError as error:
            self._list.refresh_summary(photo)
            raise ImageError(photo.name, error.reason) from error

    def _respond_with_photo(self, get_result: Callable[[], EditResult]) -> Response:
        with self._list.pause_counting():
            result = get_result()
            self._list.record_photo(result.photo)
            view = build_photo_view(result.photo, self._session.detectors.get_current(), result.changed_ids)
            return _create_json_response(view | {"messages": result.messages})


def create_app(session: ReviewSession, photo_list: PhotoList, token: str) -> Starlette:
    # The Windows registry can map .js to text/plain, which browsers refuse for a module.
    mimetypes.add_type("text/javascript", ".js")
    handlers, photo_path = Handlers(session, photo_list), "/api/photos/{photo_id}"
    routes = [
        Route("/api/photos", handlers.list_photos),
        Route("/api/photos", handlers.upload_photo, methods=["POST"], max_body_size=MAX_UPLOAD_BYTES),
        Route("/api/counts.csv", handlers.get_counts_csv),
        Route(photo_path, handlers.get_photo),
        Route(f"{photo_path}/edits", handlers.edit_photo, methods=["POST"], max_body_size=MAX_EDIT_BYTES),
        Route(f"{photo_path}/tiles/{{level:int}}/{{column:int}}/{{row:int}}", handlers.get_tile),
        Route(f"{photo_path}/thumbnail", handlers.get_thumbnail),
        Route(f"{photo_path}/picture", handlers.get_picture),
        Route(f"{photo_path}/objects.csv", handlers.get_objects_csv),
        Mount("/", StaticFiles(directory=STATIC_DIRECTORY, html=True)),
    ]
    error_types = DensecountError, OSError, ValidationError, HTTPException
    return Starlette(
        routes=[Mount(f"/{token}", routes=routes)], exception_handlers=dict.fromkeys(error_types, _describe_error)
    )


def _describe_error(request: Request, error: Exception) -> Response:
    match error:
        case StaleRevisionError() | LabelConflictError():
            code = "stale" if isinstance(error, StaleRevisionError) else "label_conflict"
            return _create_json_response({"error": str(error), "code": code}, 409)
        case HTTPException():
            message, status_code = error.detail, error.status_code
        case ValidationError():
            first = error.errors()[0]
            message, status_code = f"the edit is invalid at {'.'.join(map(str, first['loc']))}: {first['msg']}", 400
        case OSError():
            message, status_code = f"{error.strerror or error}; check the workspace and the free space", 500
        case _:
            message, status_code = str(error), 400
    return _create_json_response({"error": message, "code": "failed"}, status_code)


def _create_json_response(content: Any, status_code: int = 200) -> Response:
    """ASCII, because a file name can hold surrogates that UTF-8 cannot encode."""
    return Response(json.dumps(content, separators=(",", ":")), status_code, media_type="application/json")
