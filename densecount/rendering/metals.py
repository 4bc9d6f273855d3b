"""The materials of bars and pipes."""

import numpy as np
from numpy.random import Generator

from densecount.rendering.materials import OUTLINE_ANGLES, FaceGrid, Material, create_shaft_texture
from densecount.rendering.paint import blend_colours, sample_colour, sample_log_uniform, to_float32
from densecount.rendering.stains import add_mud, add_paint_strokes

STEEL = to_float32([0.52, 0.55, 0.6])
RUSTS = to_float32([[0.78, 0.5, 0.22], [0.5, 0.29, 0.18], [0.72, 0.58, 0.34], [0.3, 0.22, 0.19]])
CUT_STEELS = to_float32([[0.86, 0.84, 0.8], [0.62, 0.6, 0.6], [0.74, 0.63, 0.5], [0.5, 0.42, 0.38], [0.27, 0.27, 0.31]])
HEAT_TINTS = to_float32([[0.3, 0.44, 0.72], [0.46, 0.36, 0.48], [0.22, 0.29, 0.38], [0.56, 0.65, 0.8]])


def create_bar_material(rng: Generator, radius: float, has_random_colours: bool) -> Material:
    faces = FaceGrid(rng, radius, has_random_colours)
    shearing = 0 if rng.random() < 0.15 else rng.uniform(0.4, 1)  # sawn ends are flat and round
    lugs = (
        np.exp(-((np.sin(OUTLINE_ANGLES + faces.sample_per_variant(0, 7)[:, 0]) / 0.2) ** 2))
        * faces.sample_per_variant(0, 0.16)[:, 0]
    )
    outline_radii = faces.sample_outlines(0.01 + 0.06 * shearing) + shearing * lugs
    signed_distance = faces.compute_signed_distance(outline_radii)
    steel, rust = faces.sample_colours(CUT_STEELS), faces.sample_colours(RUSTS)
    patches, ragged = faces.generate_noise(0.9), faces.generate_noise(0.35)
    tinted = (
        faces.sample_per_variant(-2, 1)
        + rng.uniform(-1.5, 1)
        + 0.5 * patches
        + faces.x * faces.sample_per_variant(-1, 1)
    )
    colour = blend_colours(steel, faces.sample_colours(HEAT_TINTS), tinted)
    is_weathered = rng.random() < 0.35  # one rust covers ends and shafts alike
    rusting = rng.uniform(0, 0.9) if is_weathered else rng.uniform(-0.7, 0.4)
    colour = blend_colours(
        colour, rust, faces.sample_per_variant(-1, 0.5) + rusting + 0.4 * ragged + 0.4 * faces.distance
    )
    if rng.random() < 0.12:
        colour = blend_colours(
            colour, sample_colour(rng), 3 * (faces.sample_per_variant(-2, 1) + rng.uniform(-0.5, 3) + 0.5 * patches)
        )
    elif rng.random() < 0.12:  # a daub of paint, from an earlier count
        from_daub = np.hypot(
            faces.x - faces.sample_per_variant(-0.3, 0.3),
            (faces.y - faces.sample_per_variant(-0.3, 0.3)) * faces.sample_per_variant(0.6, 2),
        )
        colour = blend_colours(
            colour, to_float32(rng.random(3)), faces.compute_coverage(rng.uniform(0.2, 0.5) + 0.08 * ragged - from_daub)
        )
    # The blade flattens one or both sides, which then catch the light differently from the torn middle.
    light = (
        1
        + rng.uniform(0.02, 0.2 if is_weathered else 0.13) * (ragged + patches)
        + faces.y * faces.sample_per_variant(-0.2, 0.2)
    )
    shaft = sample_colour(rng) if has_random_colours else STEEL * rng.uniform(0.5, 1.3)
    shaft = blend_colours(shaft, rust[0, 0, 0], to_float32(rng.uniform(0.3, 1) * is_weathered))
    flank = blend_colours(shaft, rust, faces.sample_per_variant(-0.5, 1) + rng.uniform(-0.5, 0.5)) * rng.uniform(
        0.3, 1.1
    )
    for side, nearest in ((1, 0.45), (-1, 0.6)):
        beyond = (
            side * faces.x
            - faces.sample_per_variant(nearest, 0.95)
            - faces.sample_per_variant(-0.25, 0.2) * faces.y**2
            + 0.04 * ragged
        )
        colour = blend_colours(
            colour, flank, faces.compute_coverage(beyond) * faces.sample_per_variant(0.4, 1.6) * shearing
        )
        light += shearing * faces.compute_coverage(beyond) * faces.sample_per_variant(-0.5, 0.4)
        light += shearing * np.exp(-((beyond / 0.08) ** 2)) * faces.sample_per_variant(-0.5, 0.5)
    burr = faces.compute_coverage(faces.sample_per_variant(0.03, 0.18) + 0.06 * ragged - signed_distance)
    colour = blend_colours(colour, flank, burr * shearing * rng.uniform(0, 1.2))
    light += burr * (rng.uniform(-0.35, 0.15) + 0.25 * patches)
    colour = add_paint_strokes(faces, add_mud(faces, colour, 0.12), 0.06)
    return Material(
        *faces.apply_outlines(colour * light.clip(min=0.15)[..., None], outline_radii, signed_distance),
        shaft_texture=create_shaft_texture(
            rng, shaft, rust[0, 0, 0], sample_log_uniform(rng, 0.06, 0.22), rib_height=shearing * rng.uniform(0.15, 0.7)
        ),
        gloss=rng.uniform(0, 0.6),
        radius_spread=0.2 if rng.random() < 0.08 else 0.02,
        depth_spread=sample_log_uniform(rng, 0.9, 6),
        stacking_probability=0.08,
        slant=0.45 * shearing,
        spacings=(0.9, 1.25),  # cutting spreads the ends, so they overlap
        collar_length=sample_log_uniform(rng, 0.4, 4) * (rng.random() < 0.6),
    )


def create_pipe_material(rng: Generator, radius: float, has_random_colours: bool) -> Material:
    """The x axis of a pipe's face points to where its far end appears."""
    faces = FaceGrid(rng, radius, has_random_colours)
    outline_radii = faces.sample_outlines(0.008)
    signed_distance = faces.compute_signed_distance(outline_radii)
    body = sample_colour(rng) if has_random_colours or rng.random() < 0.5 else STEEL * rng.uniform(0.4, 1.6)
    rim = blend_colours(
        body, rng.choice([body, CUT_STEELS[0], RUSTS[1], sample_colour(rng)]), faces.sample_per_variant(0.6, 1)
    )
    wall = max(sample_log_uniform(rng, 0.06, 0.42), 1.1 / radius)
    far_radius = rng.uniform(0.12, 0.6) * (1 - wall)
    from_far_end = np.hypot(faces.x - rng.uniform(0, 0.8) * faces.sample_per_variant(0.5, 1.2), faces.y) - far_radius
    lit_wall = from_far_end.clip(0, 1.2) ** rng.uniform(1, 2.5) * (1 + 0.4 * np.cos(2 * faces.angle + rng.normal()))
    bore = body * (0.04 + sample_log_uniform(rng, 0.08, 0.9) * lit_wall * faces.sample_per_variant(0.7, 1.1))[..., None]
    if rng.random() < 0.3:
        bore = blend_colours(
            bore, np.sqrt(sample_colour(rng)), faces.compute_coverage(-from_far_end) * faces.sample_per_variant(-0.5, 2)
        )
    colour = blend_colours(bore, add_mud(faces, rim * 1.15, 0.15), faces.compute_coverage(wall - signed_distance))
    light = 1 + rng.uniform(0.02, 0.15) * faces.generate_noise(0.6)
    return Material(
        *faces.apply_outlines(colour * light[..., None], outline_radii, signed_distance),
        shaft_texture=create_shaft_texture(rng, body, rng.choice([body, body, RUSTS[1]]), 0.03, rib_height=0),
        gloss=rng.uniform(0.1, 0.8),
        radius_spread=0.3 if rng.random() < 0.15 else 0,
        depth_spread=sample_log_uniform(rng, 0.1, 2),
        stacking_probability=0.6,
        is_hollow=True,
        compression_probability=0.3,
    )
