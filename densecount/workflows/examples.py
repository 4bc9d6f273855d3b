"""Building a model from example boxes in one photo."""

import math
import os
from collections.abc import Sequence

from densecount.core.boxes import Size, compute_median_size, compute_sizes, rescale_boxes
from densecount.core.channel_selection import get_channels
from densecount.core.images import Pixels, hash_pixels
from densecount.core.installation import explain_missing_dependency
from densecount.core.reporting import Reporter
from densecount.errors import UsageError
from densecount.inference.card import ModelCard
from densecount.inference.example_boxes import BoxCoordinates, parse_examples
from densecount.inference.example_predictor import EXAMPLE_MODEL_NAME, MIN_SIZE_RATIO, OBJECT_SIZE, ExamplePredictor
from densecount.inference.resize import MAX_UPSCALED_PIXELS, ObjectScale
from densecount.inference.source import ImageSource
from densecount.workflows.models import Model, create_source

THRESHOLD, TYPICAL_SCORE = 0.25, 0.7
MIN_SLOW_PIXELS = 10_000_000  # of the scaled photo. From this area on, the user is told why counting is slow

Photo = str | os.PathLike[str] | Pixels | ImageSource


def load_example_model(
    photo: Photo,
    examples: Sequence[BoxCoordinates],
    counter_examples: Sequence[BoxCoordinates] = (),
    device: str = "auto",
    reporter: Reporter = Reporter(),
) -> Model:
    """A model that counts, in any photo, the objects that resemble `examples` more than `counter_examples`.

    Both are (x1, y1, x2, y2) boxes in pixels of the upright `photo`.
    """
    source = photo if isinstance(photo, ImageSource) else create_source(photo)
    photo_name = os.fspath(photo) if isinstance(photo, str | os.PathLike) else None
    try:
        positive, negative = parse_examples(examples, counter_examples, source.size)
        example_size = compute_median_size(positive)
        policy = _create_resize_policy(source.size, example_size)
    except UsageError as error:
        # Without `--examples-in`, the user may expect the boxes to refer to another photo of the directory.
        raise UsageError(f"{photo_name}: {error}" if photo_name else str(error)) from None
    with explain_missing_dependency():
        from densecount.engine.devices import choose_device
        from densecount.engine.models.example_backend import load_example_backend

    input_size = policy.compute_initial_size(source.size)
    if (pixel_count := math.prod(input_size)) >= MIN_SLOW_PIXELS:
        reporter.report_message(
            f"Examples of {example_size:.0f} pixels need an input of {pixel_count / 1e6:.0f} megapixels, "
            "which takes minutes for each photo on a CPU. A cropped photo is faster."
        )
    pixels = source.get_pixels(input_size)
    positive_boxes, negative_boxes = (rescale_boxes(boxes, source.size, input_size) for boxes in (positive, negative))
    backend = load_example_backend(pixels, positive_boxes, negative_boxes, choose_device(device, reporter))
    card = ModelCard(
        classes=("object",),
        resize=policy,
        threshold=THRESHOLD,
        typical_score=TYPICAL_SCORE,
        usually_cut=True,
        channels=get_channels(),
    )
    return Model(
        ExamplePredictor(
            card,
            backend,
            EXAMPLE_MODEL_NAME,
            example_image_hash=hash_pixels(pixels),
            example_image_name=photo_name,
            example_size=example_size,
            has_small_example=bool(compute_sizes(positive).min() < MIN_SIZE_RATIO * example_size),
        )
    )


def _create_resize_policy(image_size: Size, example_size: float) -> ObjectScale:
    """The policy that scales `example_size` to `OBJECT_SIZE`. Raises if its limit leaves the examples too small."""
    pixel_count = math.prod(image_size) * (OBJECT_SIZE / example_size) ** 2
    policy = ObjectScale(object_size=OBJECT_SIZE, usual_pixels=pixel_count)
    if example_size * max(policy.compute_initial_size(image_size)) / max(image_size) < MIN_SIZE_RATIO * OBJECT_SIZE:
        raise UsageError(
            f"examples of {example_size:.0f} pixels need the photo enlarged to {pixel_count / 1e6:.0f} megapixels, "
            f"and the limit is {MAX_UPSCALED_PIXELS / 1e6:.0f}; box larger objects, or count the photo in crops"
        )
    return policy
