"""Templates of natural objects."""

import numpy as np
from numpy.random import Generator

from densecount.rendering.objects.templates import (
    ACCENT,
    DARK,
    PRIMARY,
    SECONDARY,
    SHADED_PRIMARY,
    Part,
    Template,
    build_ellipse,
    build_limb,
    sample_blob,
    sample_markings,
    sample_weights,
)
from densecount.rendering.paint import sample_log_uniform


def sample_fruit(rng: Generator) -> Template:
    """A fruit, egg, nut, seed or ball."""
    height = 1 - 0.55 * rng.random() ** 2
    outline = sample_blob(rng, 1, height, sample_log_uniform(rng, 0.004, 0.07))
    outline += 1j * outline.imag * outline.real * rng.choice([0, rng.uniform(0, 0.4)])
    parts, selector = [Part(outline), *sample_markings(rng, 1, height)], rng.random()
    if selector < 0.35:
        radius = rng.uniform(0.08, 0.22)
        parts.append(Part(build_ellipse(0.2, radius, radius), sample_weights(rng), "cavity"))
    elif selector < 0.45:
        parts.append(Part(build_ellipse(0, 0.9, 0.07), SHADED_PRIMARY, "cavity"))
    elif selector < 0.65:
        for angle in rng.normal(np.pi, 1, rng.choice([1, 1, 4])):
            parts.append(build_limb(-0.75, -0.75 + 0.5 * np.exp(1j * angle), 0.08, SECONDARY, 0.4))
    return Template(parts, deformation=rng.uniform(0.01, 0.07), decal_spread=0.3)


def sample_cell(rng: Generator) -> Template:
    height = 1 - 0.55 * rng.random() ** 1.5
    outline, selector = sample_blob(rng, 1, height, sample_log_uniform(rng, 0.01, 0.1)), rng.random()
    parts = [Part(outline)]
    if selector < 0.25:
        parts = [Part(outline, SHADED_PRIMARY), Part(outline * rng.uniform(0.7, 0.88), PRIMARY, "decal")]
    if 0.15 < selector < 0.55:
        parts.append(Part(outline * rng.uniform(0.3, 0.55), (0.5, 0.5, 0), "cavity"))
    elif selector > 0.8:
        parts += [Part(outline * 0.13 + complex(*rng.normal(0, 0.3, 2)), (0.5, 0.3, 0), "decal") for _ in range(4)]
    return Template(parts, deformation=rng.uniform(0.03, 0.14), decal_spread=0.05)


def sample_flower(rng: Generator) -> Template:
    """A flower, rosette, star or gear."""
    petal_count, exponent = rng.integers(4, 11), rng.uniform(1.3, 3)
    width, radius = rng.uniform(1, 2.2) / petal_count, rng.uniform(0.15, 0.6)
    tips = np.exp(2j * np.pi * np.arange(petal_count) / petal_count)
    parts = [build_limb(0, tip, width, PRIMARY, 0.08, exponent) for tip in tips]
    return Template([*parts, Part(build_ellipse(0, radius, radius), sample_weights(rng))], deformation=0.08)


def sample_flying_animal(rng: Generator) -> Template:
    """An insect, a bird in flight or a fish, with its head towards +x."""
    girth, parts = rng.uniform(0.2, 0.5), []
    if rng.random() < 0.45:
        for x in (-0.3, 0.1, 0.4):
            parts += [build_limb(x, 2 * x + side * (girth + 0.4), 0.035, DARK, 0.25) for side in (1j, -1j)]
    else:
        parts += [build_limb(-0.7, -1.3 + side * 0.2, 0.13, SHADED_PRIMARY, 0.15, 1.6) for side in (1j, -1j)]
    parts += [Part(build_ellipse(0, 1, girth)), *sample_markings(rng, 1, girth)]
    head_radius = girth * rng.uniform(0.5, 0.9)
    parts.append(Part(build_ellipse(0.9, 1.2 * head_radius, head_radius), sample_weights(rng)))
    if rng.random() < 0.75:
        tip = rng.uniform(0.7, 1.7) * np.exp(1j * rng.uniform(1.3, 2.7))
        width, weights = rng.uniform(0.15, 0.42), (PRIMARY, PRIMARY, SECONDARY)[rng.integers(3)]
        parts += [build_limb(0.25, 0.25 + end, width, weights, 0.35, 1.7) for end in (tip, tip.conjugate())]
    return Template(parts, is_upright=rng.random() < 0.15, deformation=0.1)


def sample_standing_animal(rng: Generator) -> Template:
    """A quadruped or a bird, in side view."""
    girth, is_bird = rng.uniform(0.42, 0.7), rng.random() < 0.45
    leg_end, leg_weights = 1j * (girth + rng.uniform(0.1, 0.8)), sample_weights(rng)
    hips = (-0.1, 0.15) if is_bird else (-0.72, -0.55, 0.5, 0.68)
    parts = [build_limb(x, x + leg_end, 0.04 if is_bird else 0.1, leg_weights, 0.17) for x in hips]
    parts.append(build_limb(-0.8, complex(-1.25, rng.normal(0, 0.3)), 0.18 if is_bird else 0.06, PRIMARY, 0.25))
    parts += [Part(build_ellipse(0, 1, girth, 2 if is_bird else 2.7)), *sample_markings(rng, 1, girth)]
    shoulder, head_radius = 0.65 - 0.15j, rng.uniform(0.17, 0.3)
    head = shoulder + rng.uniform(0.4, 1) * np.exp(-1j * rng.uniform(0.9 if is_bird else 0, 1.4))
    head_weights = PRIMARY if rng.random() < 0.55 else sample_weights(rng)
    head_parts = [
        (build_limb(shoulder, head, head_radius * rng.uniform(0.5, 1.1), PRIMARY).outline, PRIMARY),
        (build_ellipse(head + 0.3 + 0.05j, 0.22, 0.07 if is_bird else 0.14), ACCENT if is_bird else head_weights),
        (build_ellipse(head, 1.2 * head_radius, head_radius), head_weights),
    ]
    parts += [Part(outline, weights, "dome", shoulder, 0.55) for outline, weights in head_parts]
    return Template(parts, is_upright=True, deformation=0.11, decal_spread=0.2)


def sample_person(rng: Generator) -> Template:
    """A full figure or a bust. The palette is shirt, trousers and skin."""
    is_bust, parts = rng.random() < 0.45, []
    head_radius = rng.uniform(0.32, 0.5) if is_bust else rng.uniform(0.2, 0.27)
    if not is_bust:
        parts += [build_limb(x + 0.4j, 1.2 * x + 1.8j, 0.17, SECONDARY, 0.13) for x in (-0.18, 0.18)]
        parts += [build_limb(x - 0.4j, 1.3 * x + 0.6j, 0.09, ACCENT, 0.3) for x in (-0.4, 0.4)]
    parts += [Part(build_ellipse(0, 0.42, 0.6, 3.5)), *sample_markings(rng, 0.4, 0.45)]
    parts += [build_limb(x - 0.42j, 1.4 * x + 0.25j, 0.13, PRIMARY, 0.3) for x in (-0.37, 0.37)]
    head = -1j * (0.55 + head_radius)
    hair = build_ellipse(head - 0.2j * head_radius, head_radius, 1.1 * head_radius)
    face = build_ellipse(head + 0.15j * head_radius, 0.8 * head_radius, 0.95 * head_radius)
    parts += [Part(hair, (0, 0.1, 0.15), "dome", -0.3j, 0.08), Part(face, ACCENT, "dome", -0.3j, 0.08)]
    for offset, width in ((-0.35, 0.17), (0.35, 0.17), (0.6j, 0.28)):
        feature = build_ellipse(head + offset * head_radius, width * head_radius, 0.07 * head_radius)
        parts.append(Part(feature, (0, 0, 0.45), "decal"))
    return Template(parts, is_upright=True, deformation=0.05, decal_spread=0.03)
