"""The dense recipe's feed: strongly augmented square crops of images scaled by the size of their objects."""

import math
import threading
from collections.abc import Callable, Sequence
from itertools import pairwise
from weakref import WeakKeyDictionary

import cv2
import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from densecount.core.boxes import Size, clip_boxes, compute_areas, compute_centres, compute_median_size, rescale_boxes
from densecount.core.dataset import ImageInfo, LabelledImage, Labels, TrainingData
from densecount.core.images import Pixels
from densecount.engine.models.detectors.base import FILL_COLOUR
from densecount.engine.threads import map_in_threads
from densecount.engine.transforms.feeds.base import Feed
from densecount.engine.transforms.feeds.cache import ImageCache
from densecount.engine.transforms.feeds.class_balance import compute_object_repeats, repeat_rare_class_images
from densecount.engine.transforms.feeds.colour import apply_colour_change, sample_colour_changes
from densecount.engine.transforms.feeds.device_crops import CropParameters, DeviceCropRenderer
from densecount.inference.resize import DEFAULT_ZOOM, ObjectScale
from densecount.recipes.schema import Fraction, Settings

# A box that the crop leaves less of than this is ignored: it is not background, but its extent cannot be known.
MIN_VISIBLE_FRACTION = 0.6
QUARTER_TURNS = np.array([np.linalg.matrix_power(np.array([[0, -1], [1, 0]]), turns) for turns in range(4)])


class CropSettings(Settings, frozen=True):
    object_size: PositiveFloat = 40  # images are scaled so that a typical object measures this many pixels
    crop: int = Field(256, ge=64)
    zoom: float = Field(DEFAULT_ZOOM, ge=1)  # crops are enlarged or shrunk by up to this factor
    stretch: float = Field(1.15, ge=1)
    slant: Fraction = 0  # the most that a crop is sheared along each axis, as a slope
    on_objects: Fraction = 0.6  # the fraction of crops centred near an object; the others fall anywhere
    turn: Fraction = 0.5  # the fraction of crops that may be rotated by quarter turns
    colour: Fraction = 1  # the strength of colour changes, blur and noise
    hue: Fraction = 0  # the fraction of crops whose hues are rotated by any angle, at full strength


class CropFeed(Feed):
    resize: ObjectScale
    has_fixed_size = True

    def __init__(self, settings: CropSettings, data: TrainingData) -> None:
        self.settings = settings
        self.hue = settings.hue if len(data.classes) == 1 else 0  # colour may be all that tells classes apart
        self.pixels_per_sample = settings.crop**2
        areas_at_scale = [
            math.prod(image.size) * (settings.object_size / size) ** 2
            for image in data.labelled
            if (size := _compute_object_size(image))
        ]
        self.resize = ObjectScale(
            object_size=settings.object_size, usual_pixels=float(np.median(areas_at_scale)), zoom=settings.zoom
        )
        self._sizes = [self.compute_working_size(image) for image in (*data.labelled, *data.unlabelled)]
        self.load = ImageCache(self._sizes).load
        self._scaled_labels = WeakKeyDictionary[ImageInfo, tuple[Size, Labels, np.ndarray]]()
        self._renderer: DeviceCropRenderer | None = None
        self._renderer_lock = threading.Lock()

    def count_samples(self, image: ImageInfo) -> float:
        return max(1, math.prod(self.compute_working_size(image)) / self.pixels_per_sample)

    def balance_images(self, images: Sequence[LabelledImage]) -> Sequence[LabelledImage]:
        return repeat_rare_class_images(images)

    def compute_working_size(self, image: ImageInfo) -> Size:
        size = _compute_object_size(image)
        return (
            self.resize.compute_size_for_objects(image.size, size)
            if size
            else self.resize.compute_initial_size(image.size)
        )

    def sample_batch(
        self, images: Sequence[ImageInfo], random: np.random.Generator
    ) -> tuple[list[Pixels], list[Labels]]:
        crops, labels = self._sample_crops(images, random)

        # On a CPU, OpenCV is several times faster at this than the batched torch code.
        def render_crop(index: int, noise: np.random.Generator) -> Pixels:
            pixels, flags = self.load(*crops.images[index]), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            crop = cv2.warpAffine(
                pixels, crops.matrices[index], (crops.side,) * 2, flags=flags, borderValue=FILL_COLOUR
            )
            return apply_colour_change(crop, crops.colours, index, noise)

        return map_in_threads(render_crop, range(len(images)), random.spawn(len(images))), labels

    def sample_on_device(
        self, images: Sequence[ImageInfo], random: np.random.Generator, device: torch.device
    ) -> tuple[Callable[[], Tensor], list[Labels]]:
        with self._renderer_lock:
            self._renderer = self._renderer or DeviceCropRenderer(self.load, self._sizes, device)
        crops, labels = self._sample_crops(images, random)
        return self._renderer.prepare_batch(crops), labels

    def _sample_crops(
        self, images: Sequence[ImageInfo], random: np.random.Generator
    ) -> tuple[CropParameters, list[Labels]]:
        """Vectorised over the batch, since a loop over the crops would take longer than a GPU's step."""
        side = self.settings.crop
        sizes, labels, object_centres = zip(*map(self._get_scaled_labels, images), strict=True)
        linear_maps = self._sample_linear_maps(len(images), random)
        crop_centres = self._sample_centres(np.array(sizes), object_centres, linear_maps, random)
        inverse = np.linalg.inv(linear_maps)
        # Pixel indices measure from the centre of the first pixel, and boxes from its edge.
        origins = crop_centres + inverse.sum(2) * (0.5 - side / 2) - 0.5
        crops = CropParameters(
            images=[(image.path, size) for image, size in zip(images, sizes, strict=True)],
            matrices=np.dstack([inverse, origins]),
            colours=sample_colour_changes(len(images), self.settings.colour, self.hue, random),
            side=side,
        )
        return crops, _crop_labels(labels, linear_maps, crop_centres, side)

    def _get_scaled_labels(self, image: ImageInfo) -> tuple[Size, Labels, np.ndarray]:
        # A cached bound method would be a reference cycle, which keeps a finished feed's GPU memory allocated.
        return self._scaled_labels.get(image) or self._scaled_labels.setdefault(image, self._scale_labels(image))

    def _scale_labels(self, image: ImageInfo) -> tuple[Size, Labels, np.ndarray]:
        """The working size, and in its pixels the labels and the objects' centres, repeated to balance the classes."""
        size = self.compute_working_size(image)
        labels = image.labels if isinstance(image, LabelledImage) else Labels.from_arrays([])
        labels = Labels.from_arrays(rescale_boxes(labels.boxes, image.size, size), labels.classes, labels.crowd)
        objects = labels.objects
        return size, labels, compute_centres(objects.boxes).repeat(compute_object_repeats(objects.classes), axis=0)

    def _sample_linear_maps(self, count: int, random: np.random.Generator) -> np.ndarray:
        """(count, 2, 2) matrices of zoom, stretch, flips, quarter turns and slant."""
        settings = self.settings
        zoom, stretch = np.array([[settings.zoom], [settings.stretch]]) ** random.uniform(-1, 1, (2, count))
        scales = np.column_stack([zoom * stretch**0.5 * random.choice([-1, 1], count), zoom / stretch**0.5])
        turns = QUARTER_TURNS[random.integers(4, size=count) * (random.random(count) < settings.turn)]
        slants = np.eye(2) + settings.slant * random.uniform(-1, 1, (count, 1, 2)) * (1 - np.eye(2))
        return slants @ (turns * scales[:, None])

    def _sample_centres(
        self,
        sizes: np.ndarray,
        object_centres: Sequence[np.ndarray],
        linear_maps: np.ndarray,
        random: np.random.Generator,
    ) -> np.ndarray:
        half_extents = self.settings.crop / 2 / np.abs(linear_maps).sum(1)  # half of the crop, in the image's pixels
        crop_centres, jitter = random.uniform(0, sizes), random.uniform(-1, 1, sizes.shape) * half_extents / 2
        positions = random.random(len(sizes))
        for index in np.flatnonzero(random.random(len(sizes)) < self.settings.on_objects).tolist():
            if count := len(object_centres[index]):
                crop_centres[index] = object_centres[index][int(positions[index] * count)] + jitter[index]
        # Keep the crop inside the image, or the image inside the crop.
        return crop_centres.clip(
            np.minimum(half_extents, sizes - half_extents), np.maximum(half_extents, sizes - half_extents)
        )


def _crop_labels(
    labels: Sequence[Labels], linear_maps: np.ndarray, crop_centres: np.ndarray, side: int
) -> list[Labels]:
    """Each image's labels in the pixels of its crop, without those that lie outside."""
    crops = np.repeat(np.arange(len(labels)), [len(each) for each in labels])
    boxes, classes, crowd = (
        np.concatenate([getattr(each, name) for each in labels]) for name in ("boxes", "classes", "crowd")
    )
    # Each box follows the ellipse inside it. Following its corners would make it grow with the slant.
    box_centres = np.einsum("nij,nj->ni", linear_maps[crops], compute_centres(boxes) - crop_centres[crops]) + side / 2
    half_sizes = np.sqrt(np.einsum("nij,nj->ni", linear_maps[crops] ** 2, (boxes[:, 2:] - boxes[:, :2]) ** 2)) / 2
    transformed = np.hstack([box_centres - half_sizes, box_centres + half_sizes], dtype=np.float32)
    clipped = clip_boxes(transformed, (side, side))
    is_visible = compute_areas(clipped) > 0
    visible = Labels.from_arrays(
        clipped, classes, crowd | (compute_areas(clipped) < MIN_VISIBLE_FRACTION * compute_areas(transformed))
    )[is_visible]
    bounds = np.searchsorted(crops[is_visible], np.arange(len(labels) + 1)).tolist()
    return [visible[start:stop] for start, stop in pairwise(bounds)]


def _compute_object_size(image: ImageInfo) -> float | None:
    objects = image.labels.objects if isinstance(image, LabelledImage) else None
    return compute_median_size(objects.boxes) if objects else None
