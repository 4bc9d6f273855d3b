"""The meaning of a CSV's columns, from its header or, in the layouts without one, from its first row."""

import re
from dataclasses import dataclass
from typing import Literal

from densecount.datasets.source import has_image_suffix

Encoding = Literal["xyxy", "xywh", "cxcywh", "point"]

IMAGEJ_FORMAT = "ImageJ results"
MAKESENSE_FORMAT = "makesense.ai CSV"
# The header names of each role, in order of precedence.
_HEADER_NAMES = {
    "image": "filename imagename imagefilename imagepath filepath imagefile imgname imgpath photoname image img photo "
    "picture file path imageid name id",
    "class": "classname labelname categoryname class label category type name classid categoryid labelid counter",
    "x1": "xmin x1 left xtl minx bx x",
    "y1": "ymin y1 top ytl miny by y",
    "x2": "xmax x2 right xbr maxx",
    "y2": "ymax y2 bottom ybr maxy",
    "centre_x": "xcenter xcentre centerx centrex cx xc centroidx pointx xm",
    "centre_y": "ycenter ycentre centery centrey cy yc centroidy pointy ym",
    "width": "boxwidth bboxwidth bboxw w width",
    "height": "boxheight bboxheight bboxh h height",
    "image_width": "imagewidth imgwidth photowidth imagew imgw",
    "image_height": "imageheight imgheight photoheight imageh imgh",
    "split": "split subset set part",
    "packed_box": "detection",
}
_PACKED_BOX = re.compile(r"\s*(-?[\d.,]+\s+){3}-?[\d.,]+\s*")


@dataclass(frozen=True)
class Columns:
    """Column indices."""

    format_name: str
    count: int
    image: int | None  # None in a table for one image
    coordinates: tuple[int, ...]  # four for a box, two for a point, or one that has all four numbers
    encoding: Encoding = "xyxy"
    class_name: int | None = None
    image_size: tuple[int, ...] = ()
    split: int | None = None


def parse_header(row: list[str]) -> Columns | None:
    """None if `row` names no coordinates. Raises ValueError if it names an unusable set."""
    names = [re.sub(r"\(.*\)|\[.*\]|[\W_]", "", cell.lower()) for cell in row]
    names = [re.sub(r"^b?box(?=[xy]|left|top|right|bottom)", "", name) for name in names]
    if names[:4] == ["image", "number", "class", "score"]:  # `count --objects-csv` holds predictions, not labels
        return None
    is_imagej = {"bx", "by"} <= set(names) or (
        not {"x", "xm"}.isdisjoint(names) and (not row[0].strip() or not {"area", "slice"}.isdisjoint(names))
    )
    indices: dict[str, int] = {}
    for role, candidates in _HEADER_NAMES.items():
        candidates += " label" if is_imagej and role == "image" else ""  # ImageJ's Label is the window title
        unused = [name for name in candidates.split() if name in names and names.index(name) not in indices.values()]
        if unused:
            indices[role] = names.index(unused[0])

    def get_indices(*roles: str) -> tuple[int, ...]:
        return tuple(indices[role] for role in roles) if indices.keys() >= set(roles) else ()

    image, class_name = indices.get("image"), indices.get("class")
    if image is not None and "packed_box" in indices and "x1" not in indices:
        return Columns("RebarDSC CSV", len(row), image, get_indices("packed_box"), class_name=class_name)
    if len(indices.keys() & {"x1", "y1", "x2", "y2", "centre_x", "centre_y"}) < 2:
        return None
    if duplicates := [row[index] for index in indices.values() if names.count(names[index]) > 1]:
        raise ValueError(f"two columns are called {duplicates[0].strip()!r}")
    size = get_indices("image_width", "image_height")
    # ImageJ's X and Y are the centroid. A table that has its own image column is not ImageJ's.
    is_centroid = is_imagej and "bx" not in names and "X" in row and (image is None or names[image] == "label")
    encoding: Encoding = "point"
    if coordinates := get_indices("x1", "y1", "x2", "y2"):
        encoding, size = "xyxy", size or _select_image_size(row, get_indices("width", "height"))
    elif coordinates := get_indices("x1", "y1", "width", "height"):
        encoding = "cxcywh" if is_centroid else "xywh"
    elif coordinates := get_indices("centre_x", "centre_y", "width", "height"):
        encoding = "cxcywh"
    elif indices.keys().isdisjoint({"width", "height", "y2"}):
        is_point = "x1" in indices and names[indices["x1"]] == "x"
        coordinates = get_indices("x1", "y1") if is_point else get_indices("centre_x", "centre_y")
    if not coordinates or "x3" in names or ("x2" in indices and encoding != "xyxy"):
        raise ValueError("its columns must be image, then xmin, ymin, xmax, ymax, or x, y, width, height, or x, y")
    format_name = IMAGEJ_FORMAT if is_imagej and ("bx" in names or encoding == "point" or is_centroid) else "CSV"
    return Columns(format_name, len(row), image, coordinates, encoding, class_name, size, indices.get("split"))


def _select_image_size(row: list[str], indices: tuple[int, ...]) -> tuple[int, ...]:
    """Beside corners, a plain `width` and `height` are the image's, as in TensorFlow's CSV."""
    return indices if all(row[index].strip().lower() in ("width", "height") for index in indices) else ()


def infer_columns(row: list[str]) -> Columns | None:
    """The layouts without a header. Raises ValueError for a row of boxes in any other layout."""
    cells = row[: max(index for index, cell in enumerate(row) if cell.strip()) + 1]
    is_number = [bool(re.fullmatch(r"-?[\d.,]+([eE][-+]?\d+)?", cell.strip())) for cell in cells]
    if not has_image_suffix(cells[0]):  # makesense.ai: class, coordinates, image, width, height
        image = len(cells) - 3
        if image in (3, 5) and has_image_suffix(cells[image]) and all(is_number[1:image] + is_number[-2:]):
            encoding: Encoding = "point" if image == 3 else "xywh"
            coordinates, size = tuple(range(1, image)), (image + 1, image + 2)
            return Columns(MAKESENSE_FORMAT, len(cells), image, coordinates, encoding, 0, size)
        return None
    if len(cells) == 2 and _PACKED_BOX.fullmatch(cells[1]):
        return Columns("RebarDSC CSV", 2, 0, (1,))
    has_box = sum(is_number[1:5]) >= 3  # parsing the row reports an invalid number
    if len(cells) == 8 and has_box and all(is_number[6:]):
        return Columns("SKU-110K CSV", 8, 0, (1, 2, 3, 4), class_name=5, image_size=(6, 7))
    if len(cells) == 6 and has_box and not is_number[5]:
        return Columns("RetinaNet CSV", 6, 0, (1, 2, 3, 4), class_name=5)
    if sum(is_number) >= 4:
        raise ValueError("no header names the columns, as `image,xmin,ymin,xmax,ymax,class` would")
    return None
