"""The material of logs."""

import numpy as np
from numpy.random import Generator

from densecount.rendering.materials import OUTLINE_ANGLES, FaceGrid, Material, create_shaft_texture
from densecount.rendering.paint import Array, blend_colours, sample_log_uniform, to_float32
from densecount.rendering.stains import add_mud, add_paint_strokes

WOODS = to_float32([[0.88, 0.74, 0.52], [0.8, 0.56, 0.32], [0.9, 0.84, 0.7], [0.55, 0.5, 0.45], [0.6, 0.42, 0.28]])
BARKS = to_float32([[0.25, 0.18, 0.13], [0.4, 0.29, 0.2], [0.42, 0.4, 0.36]])
SPLIT_PROBABILITY = 0.12  # of a pile of firewood


def create_log_material(rng: Generator, radius: float, has_random_colours: bool) -> Material:
    faces = FaceGrid(rng, 1.6 * radius, has_random_colours)
    round_radii = faces.sample_outlines(rng.uniform(0.015, 0.09))
    is_split = rng.random() < SPLIT_PROBABILITY
    outline_radii = _split_outlines(faces, round_radii) if is_split else round_radii
    wood, bark = faces.sample_colours(WOODS), faces.sample_colours(BARKS)
    wood = blend_colours(wood, wood[:1], to_float32(rng.uniform(-0.3, 1.2)))  # a pile is often of one species and age
    patches, grain = faces.generate_noise(0.9), faces.generate_noise(0.16)
    from_pith = np.hypot(faces.x - faces.sample_per_variant(-0.25, 0.25), faces.y) + 0.03 * patches
    heart = (faces.sample_per_variant(0.1, 0.8) - from_pith) * rng.uniform(2, 10)
    heart_opacity = heart.clip(0, 1) * faces.sample_per_variant(0, 1) * rng.uniform(0, 1.8)
    colour = blend_colours(wood, wood * to_float32([0.75, 0.56, 0.45]), heart_opacity)
    weathering = rng.uniform(0.1, 0.4) * patches + faces.sample_per_variant(-0.8, 0.2) + rng.uniform(0, 0.7) ** 2
    colour = blend_colours(colour, bark, weathering)
    rot = faces.sample_per_variant(-4, 0.65) + 0.1 * (patches + grain) - from_pith
    colour = blend_colours(colour, 0.5 * bark * np.exp(0.4 * grain)[..., None], rng.uniform(3, 15) * rot)
    rings = rng.uniform(0.01, 0.14) * np.sin(from_pith * faces.sample_per_variant(10, 32))
    saw_marks = rng.uniform(0, 0.08) * np.sin(faces.y * faces.sample_per_variant(8, 25) + patches)
    saw_step = faces.compute_coverage(faces.y + 0.04 * grain - faces.sample_per_variant(-0.3, 4))
    light = 1 + rings + saw_marks + rng.uniform(0.02, 0.12) * grain + saw_step * faces.sample_per_variant(-0.4, 0.4)
    light -= rng.uniform(0, 0.5) * faces.compute_coverage(0.06 - from_pith)
    for _ in range(rng.choice([0, 0, 1, 2, 3, 6])):
        light *= 1 - rng.uniform(0.4, 0.9) * _sample_cracks(faces, grain)
    bark_depth = rng.uniform(0, 0.2) * faces.sample_per_variant(0.4, 1.3) + rng.uniform(0.01, 0.06) * (grain + patches)
    is_bark = faces.compute_coverage(bark_depth - faces.compute_signed_distance(round_radii))
    colour = blend_colours(colour, bark * np.exp(0.25 * grain)[..., None], is_bark) * light[..., None]
    colour = add_paint_strokes(faces, add_mud(faces, colour, 0.2), 0.45)
    shaft = blend_colours(bark[0, 0, 0], wood[0, 0, 0], to_float32(rng.uniform(-0.6, 0.8)))
    patch_colour = rng.choice([bark[1, 0, 0], wood[0, 0, 0]])  # where the bark has come off
    return Material(
        *faces.apply_outlines(colour, outline_radii, faces.compute_signed_distance(outline_radii)),
        shaft_texture=create_shaft_texture(rng, shaft, patch_colour, rng.uniform(0.12, 0.4), rib_height=0),
        gloss=0,
        radius_spread=rng.uniform(0.1, 0.5),
        depth_spread=sample_log_uniform(rng, 0.15, 2),
        stacking_probability=0,
        is_split=is_split,
        slant=0.25,
        spacings=(0.95, 1.12),
        compression_probability=0.5,
    )


def _split_outlines(faces: FaceGrid, outline_radii: Array) -> Array:
    """Cut each outline along up to three chords, and enlarge it to fill its share of the pile."""
    outline_radii, first_angle = 1.2 * outline_radii, faces.sample_per_variant(0, 7)[:, 0]
    for index, max_distance in enumerate((0.8, 1, 1.8)):
        angle = first_angle + index * faces.sample_per_variant(1.5, 2.2)[:, 0]
        distance = faces.sample_per_variant(0.5, max_distance)[:, 0]
        outline_radii = np.minimum(outline_radii, distance / np.cos(OUTLINE_ANGLES - angle).clip(min=1e-3))
    return outline_radii.clip(max=1.35)


def _sample_cracks(faces: FaceGrid, grain: Array) -> Array:
    """The coverage of one radial crack on each face."""
    from_crack = abs(np.sin((faces.angle + faces.sample_per_variant(0, 7)) / 2 + 0.03 * grain)) * 2 * faces.distance
    is_within_length = faces.distance < faces.sample_per_variant(0.4, 1.2)
    return faces.compute_coverage(faces.sample_per_variant(-0.06, 0.04) - from_crack) * is_within_length
