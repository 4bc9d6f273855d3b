"""Uneven light, and what a lens, a sensor and JPEG do to an image."""

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from densecount.rendering.paint import (
    Array,
    apply_gain,
    create_solid_image,
    generate_noise,
    sample_log_uniform,
    to_float32,
    to_uint8,
)


def apply_blur(rng: Generator, pixels: Array, length: float) -> Array:
    """Defocus or camera shake, which spreads a point over about `length` pixels."""
    reach = int(length) + 1
    y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1]
    position = (x + 1j * y) * np.exp(1j * rng.uniform(0, np.pi))
    if rng.random() < 0.5:
        kernel = (length / 2 + 0.5 - abs(position)).clip(0, 1)
    else:
        kernel = (0.7 * length + 0.5 - abs(position.real)).clip(0, 1) * (1.2 - abs(position.imag)).clip(0, 1)
    return cv2.filter2D(pixels, -1, to_float32(kernel / kernel.sum()))


def apply_camera_effects(rng: Generator, pixels: Array, severity: float) -> NDArray[np.uint8]:
    """A severity of 0 gives even light and a sharp image; 1 gives the full range of bad conditions."""
    size = (pixels.shape[1], pixels.shape[0])
    light = np.exp(severity * (rng.uniform(0.05, 0.35) * generate_noise(rng, size, 350) + rng.normal(0.05, 0.2)))
    if rng.random() < 0.3 * severity:
        shadow = (generate_noise(rng, size, 300) * sample_log_uniform(rng, 3, 30)).clip(0, 1)
        light *= 1.2 - rng.uniform(0.4, 0.8) * shadow
    white = 1 + severity * (rng.normal(0, 0.06) * to_float32([1, 0, -1]) + rng.normal(0, 0.02, 3))
    image = apply_gain(pixels * create_solid_image(size, white / 255), light)
    if rng.random() < 0.25 * severity:
        glare = (rng.uniform(0.1, 0.6) + 0.14 * generate_noise(rng, size, 400)).clip(0, 0.82)
        haze = rng.uniform(0.4, 1)
        image = haze - apply_gain(haze - image, 1 - glare)

    blur_x, blur_y = 0.3 + severity * 1.4 * rng.random() ** 3 * rng.uniform(0.4, 1, 2)
    image = cv2.GaussianBlur(image, (0, 0), sigmaX=blur_x, sigmaY=blur_y)
    if rng.random() < 0.5:
        sharpening = rng.uniform(0.2, 0.9)
        image = cv2.addWeighted(image, 1 + sharpening, cv2.blur(image, (3, 3)), -sharpening, 0)
    grain = (rng.random(image.shape, np.float32) - 0.5) * (0.015 + severity * 0.12 * rng.random() ** 3)
    quality = int(95 - severity * 65 * rng.random() ** 2)
    _, jpeg = cv2.imencode(".jpg", to_uint8(image + grain), [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), np.uint8)
