"""Templates of manufactured objects."""

import numpy as np
from numpy.random import Generator

from densecount.rendering.objects.templates import (
    ACCENT,
    DARK,
    PRIMARY,
    SECONDARY,
    SHADED_PRIMARY,
    Part,
    Profile,
    Template,
    build_ellipse,
    build_limb,
    build_rectangle,
    build_revolution_outline,
    sample_blob,
    sample_markings,
    sample_print,
    sample_weights,
)
from densecount.rendering.paint import sample_log_uniform


def sample_pill(rng: Generator) -> Template:
    """A tablet, capsule or sweet."""
    height = rng.choice([1, rng.uniform(0.33, 0.65)])
    outline = build_ellipse(0, 1, height, 2 if height == 1 else rng.uniform(2, 4))
    parts, selector = [Part(outline, PRIMARY, "bevel" if rng.random() < 0.6 * height else "dome")], rng.random()
    if selector < 0.3:
        parts.append(Part(build_rectangle(0, 0.04, 0.85 * height), (0.8, 0, 0), "cavity"))
    elif selector < 0.45:
        parts.append(Part(build_rectangle(0, 0.55, 0.3 * height), SHADED_PRIMARY, "text"))
    elif selector < 0.85 and height < 1:
        parts.append(Part(build_rectangle(0.75, 0.75, 1), SECONDARY, "decal"))
    return Template(parts, deformation=0.015, decal_spread=0.04)


def sample_disc(rng: Generator) -> Template:
    """A coin, cap, button, washer, or the end of a pipe or a log."""
    irregularity = rng.choice([0, 0, 0.04])
    outline = sample_blob(rng, 1, 1, irregularity) if rng.random() < 0.88 else np.exp(1j * np.pi / 3 * np.arange(6))
    parts, selector = [Part(outline, PRIMARY, "bevel")], rng.random()
    if rng.random() < 0.35:
        parts.insert(0, Part(outline + 1j * rng.uniform(0.1, 0.4), (0.45, 0.15, 0), "bevel"))
    if selector < 0.35:
        parts.append(Part(outline * rng.uniform(0.4, 0.88), DARK, "cavity" if rng.random() < 0.65 else "hole"))
    elif selector < 0.6:
        parts.append(Part(outline, sample_weights(rng), "decal"))
        for index, radius in enumerate(np.linspace(rng.uniform(0.82, 0.95), 0.1, rng.integers(2, 9))):
            parts.append(Part(outline * radius, (rng.uniform(0.7, 0.9) if index % 2 else 1, 0, 0), "decal"))
    elif selector < 0.85:
        parts += [Part(outline * rng.uniform(0.7, 0.9), PRIMARY, "cavity"), *sample_print(rng, 0, 0.6, 0.6)]
    elif selector < 0.92:
        parts += [Part(outline * 0.13 + centre, DARK, "cavity") for centre in build_rectangle(0, 0.25, 0.25)]
    return Template(parts, deformation=0.01 + irregularity, decal_spread=irregularity / 2)


def sample_container(rng: Generator) -> Template:
    """A bottle, can, jar or cup."""
    height, has_neck = rng.uniform(1.1, 3.8), rng.random() < 0.6
    neck = rng.uniform(0.28, 0.5) if has_neck else rng.uniform(0.8, 1.1)
    shoulder = rng.uniform(-0.5, 0) if has_neck else -0.75
    y = np.array([-1, (shoulder - 1) / 2 - 0.08, shoulder - 0.1, shoulder + 0.08, 0.45, 0.93, 1]) * height
    radii = np.array([neck, neck, 0.88, 1, rng.uniform(0.85, 1), 1, 0.8])
    if not has_neck:
        radii = np.linspace(1, rng.choice([1, 1, 0.7]), 7) * [0.9, 1, 1, 1, 1, 1, 0.85]
    parts = [Part(build_revolution_outline(y, radii), PRIMARY, "cylinder")]
    centre, label_height = 1j * height * (1 + shoulder) / 2, height * (1 - shoulder) * rng.uniform(0.22, 0.45)
    if rng.random() < 0.7:
        parts.append(Part(build_rectangle(centre, 1.1, label_height), SECONDARY, "decal"))
    if rng.random() < 0.85:
        parts += sample_print(rng, centre, 1, label_height)
    cap = build_ellipse(-1j * height, 1.08 * radii[0], rng.uniform(0.15, 0.45), 5 if has_neck else 2)
    parts.append(Part(cap, sample_weights(rng), "bevel"))
    return Template(parts, is_upright=rng.random() < 0.9, decal_spread=rng.choice([0.03, 0.25]))


def sample_package(rng: Generator) -> Template:
    """A carton, bag, card or the spine of a book."""
    height, is_bag = sample_log_uniform(rng, 0.55, 2.2 if rng.random() < 0.7 else 8), rng.random() < 0.25
    body = Part(build_ellipse(0, 1, height, 8)) if is_bag else Part(build_rectangle(0, 1, height), PRIMARY, "bevel")
    parts = [body, *sample_print(rng, 0, 1, height)]
    if not is_bag and rng.random() < 0.35:
        top_edge = body.outline[:2]
        top_face = np.concatenate([top_edge, top_edge[::-1] + complex(rng.normal(0, 0.15), -rng.uniform(0.2, 0.6))])
        parts.append(Part(top_face, SHADED_PRIMARY, "bevel"))
    return Template(parts, is_upright=rng.random() < 0.8, deformation=0.04 if is_bag else 0.004)


def sample_tile(rng: Generator) -> Template:
    """A brick, tile, key, panel or window."""
    selector = rng.random()
    height = sample_log_uniform(rng, 0.28, 1.1) if selector < 0.6 else sample_log_uniform(rng, 0.6, 2)
    outline = build_rectangle(0, 1, height) if rng.random() < 0.6 else build_ellipse(0, 1, height, rng.uniform(5, 14))
    if selector < 0.6:
        decals = sample_print(rng, 0, 0.7, 0.7 * height) if selector < 0.1 else []
        return Template([Part(outline, PRIMARY, "bevel"), *decals], is_upright=True, deformation=0.008)
    parts = [Part(outline, SECONDARY, "bevel")]
    column_count, row_count = rng.integers(1, 4, 2)
    frame_width = rng.uniform(0.04, 0.1)
    for column, row in np.ndindex(column_count, row_count):
        centre = 0.92 * complex((2 * column + 1) / column_count - 1, ((2 * row + 1) / row_count - 1) * height)
        pane = build_rectangle(centre, 0.92 / column_count - frame_width, 0.92 * height / row_count - frame_width)
        parts.append(Part(pane, (rng.uniform(0.3, 0.6), 0, 0), "decal"))
    return Template(parts, is_upright=True, deformation=0.003)


def sample_vehicle(rng: Generator) -> Template:
    """A car, van or boat, in top or side view."""
    width, cabin_length, cabin_x = rng.uniform(0.3, 0.48), rng.uniform(0.45, 0.7), rng.uniform(-0.2, 0)
    if rng.random() < 0.65:
        parts = [
            Part(build_ellipse(0, 1, width, rng.uniform(3, 7))),
            Part(build_ellipse(cabin_x, cabin_length, 0.84 * width, 5), DARK, "decal"),
            Part(build_ellipse(cabin_x - 0.04, 0.6 * cabin_length, 0.72 * width, 7), PRIMARY, "bevel"),
        ]
        return Template(parts, deformation=0.025)
    parts = [
        Part(build_ellipse(cabin_x - 0.2j, cabin_length, width, 3)),
        Part(build_ellipse(cabin_x - 0.2j, 0.85 * cabin_length, 0.8 * width, 3), DARK, "decal"),
        Part(build_ellipse(0, 1, 0.23, 5)),
    ]
    for hub in (-0.6 + 0.2j, 0.6 + 0.2j):
        parts += [Part(build_ellipse(hub, 0.19, 0.19), DARK), Part(build_ellipse(hub, 0.09, 0.09), ACCENT, "decal")]
    return Template(parts, is_upright=True, deformation=0.03)


def sample_rod(rng: Generator) -> Template:
    """A pencil, screw, match, grain or curved vegetable."""
    radius, is_organic = sample_log_uniform(rng, 0.08, 0.3), rng.random() < 0.5
    outline = build_ellipse(0, 1, radius, rng.uniform(1.8, 3) if is_organic else 8)
    if is_organic:
        outline += 1j * (outline.real**2 * rng.uniform(0, 0.4) + outline.real * outline.imag * rng.uniform(0, 0.5))
        return Template([Part(outline), *sample_markings(rng, 1, radius)], deformation=0.08)
    parts = [Part(outline), *sample_markings(rng, 1, radius)]
    if rng.random() < 0.5:
        parts.append(Part(np.array([0.95 - 1j * radius, 1.35, 0.95 + 1j * radius]), sample_weights(rng)))
    if rng.random() < 0.7:
        head = build_ellipse(-0.95, rng.uniform(0.08, 0.3), radius * rng.uniform(1, 2.4), rng.uniform(2, 5))
        parts.append(Part(head, sample_weights(rng)))
    return Template(parts)


def sample_assembly(rng: Generator) -> Template:
    """A body with random attached parts, for the shapes that no other template has."""
    height, is_symmetric = rng.uniform(0.5, 1.4), rng.random() < 0.6
    profile: Profile = "dome" if rng.random() < 0.6 else "bevel"
    body = sample_blob(rng, 0.8, height, 0.15) if rng.random() < 0.5 else build_ellipse(0, 0.8, height, 5)
    parts = [Part(body, PRIMARY, profile)]
    for _ in range(rng.integers(1, 4)):
        start = 0.7 * rng.choice(body)
        end = start * (1.5 + rng.random()) + complex(*rng.normal(0, 0.25, 2))
        radius, weights = sample_log_uniform(rng, 0.08, 0.55), sample_weights(rng)
        parts.insert(rng.choice([0, len(parts)]), build_limb(start, end, radius, weights, 0.08))
        if is_symmetric:
            parts.insert(0, build_limb(-start.conjugate(), -end.conjugate(), radius, weights, 0.08))
    parts += sample_print(rng, 0, 0.6, 0.7 * height) if rng.random() < 0.4 else sample_markings(rng, 0.8, height)
    return Template(parts, is_upright=rng.random() < 0.5, deformation=rng.uniform(0.01, 0.07))
