"""Samples the object classes of a scene.

Three examples determine whether colour matters. Either a class has one palette, and its shape in another primary
colour is another class; or its instances vary in colour, and no other class has a similar silhouette.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.random import Generator

from densecount.rendering.objects import organisms, palettes, products
from densecount.rendering.objects.sprites import Sprite, Surface, measure_extent, render_sprite
from densecount.rendering.objects.templates import Template
from densecount.rendering.paint import Array, sample_log_uniform, to_float32


@dataclass(frozen=True)
class Category:
    sample_template: Callable[[Generator], Template]
    frequency: float
    silhouette: str  # instances of categories with equal values can be indistinguishable
    multicolour_probability: float
    layouts: tuple[str, ...]
    environments: tuple[str, ...]


_LOOSE = ("scatter", "scatter", "touching", "pile", "grid")
_FLOCK = ("scatter", "scatter", "touching", "crowd")
_INDOORS = ("table", "table", "table", "room", "generic")
_OUTDOORS = ("grass", "grass", "gravel", "water", "foliage", "generic")
CATEGORIES = {
    "fruit": Category(
        organisms.sample_fruit,
        14,
        "round",
        0.13,
        (*_LOOSE, "pile", "pile", "stack"),
        ("table", "table", "foliage", "foliage", "grass", "room", "generic"),
    ),
    "cell": Category(organisms.sample_cell, 7, "round", 0, ("scatter", "touching"), ("microscope",)),
    "pill": Category(products.sample_pill, 6, "round", 0.2, (*_LOOSE, "touching", "stack"), _INDOORS),
    "disc": Category(
        products.sample_disc, 11, "round", 0.15, (*_LOOSE, "stack", "stack", "stack"), (*_INDOORS, "gravel", "grass")
    ),
    "flower": Category(organisms.sample_flower, 3, "limbed", 0.2, _LOOSE, ("grass", "foliage", "table")),
    "flying_animal": Category(organisms.sample_flying_animal, 8, "limbed", 0.08, _FLOCK, (*_OUTDOORS, "sky")),
    "standing_animal": Category(organisms.sample_standing_animal, 7, "limbed", 0.15, _FLOCK, _OUTDOORS),
    "person": Category(
        organisms.sample_person,
        7,
        "limbed",
        0.85,
        ("crowd", "crowd", "scatter"),
        ("room", "gravel", "grass", "generic"),
    ),
    "container": Category(
        products.sample_container, 9, "box", 0.25, ("shelf", "shelf", "shelf", "grid", "crowd"), _INDOORS
    ),
    "package": Category(
        products.sample_package, 8, "box", 0.45, ("shelf", "shelf", "shelf", "wall", "pile", "grid"), _INDOORS
    ),
    "tile": Category(products.sample_tile, 9, "box", 0.12, ("wall", "wall", "wall", "grid", "grid"), _INDOORS),
    "vehicle": Category(
        products.sample_vehicle, 4, "box", 0.85, ("grid", "grid", "scatter"), ("gravel", "table", "water")
    ),
    "rod": Category(products.sample_rod, 5, "round", 0.2, _LOOSE, _INDOORS),
    "assembly": Category(
        products.sample_assembly, 6, "limbed", 0.2, (*_LOOSE, "shelf", "crowd"), (*_INDOORS, *_OUTDOORS)
    ),
}
SILHOUETTES = {category.silhouette for category in CATEGORIES.values()}


@dataclass(frozen=True, eq=False)
class ObjectClass:
    category: str
    sprites: list[Sprite]
    extent: Array  # typical width and height, with a product of 1
    is_upright: bool
    palette: Array
    is_multicoloured: bool
    colour_spread: float
    gloss: float
    shininess: float
    colour_drift: Array | None = None  # instances lie between the primary colour and this one, as ripening fruit does

    def sample_instance_palette(self, rng: Generator) -> Array:
        if not self.is_multicoloured:
            palette = self.palette * np.exp(rng.normal(0, self.colour_spread, 3).clip(-0.15, 0.15))
            if self.colour_drift is not None:
                palette[0] += rng.random() * (self.colour_drift - self.palette[0])
            return palette
        palette = palettes.sample_palette(rng, palettes.sample_object_colour(rng))
        if self.category == "person":
            palette[1:] = palette[1] * 0.5, palettes.sample_skin_colour(rng)
        return palette


def sample_category(rng: Generator, excluded_silhouettes: set[str]) -> str:
    names = [name for name, category in CATEGORIES.items() if category.silhouette not in excluded_silhouettes]
    frequencies = np.array([CATEGORIES[name].frequency for name in names])
    return names[rng.choice(len(names), p=frequencies / frequencies.sum())]


def sample_class(rng: Generator, name: str, variant_count: int, is_multicoloured: bool = False) -> ObjectClass:
    template, text_seed = CATEGORIES[name].sample_template(rng), int(rng.integers(2**31))
    is_rough = name in ("fruit", "cell", "disc", "tile", "standing_animal", "flying_animal", "assembly", "rod")
    roughness = rng.random() if is_rough else 0.25 * rng.random()
    surface = Surface(
        grain=0.015 + 0.2 * roughness * rng.random(),
        grain_size=sample_log_uniform(rng, 1.8, 7),
        bump=0.7 * roughness * rng.random(),
        mottling=sample_log_uniform(rng, 0.1, 0.7) if is_rough and rng.random() < 0.35 else 0,
        bevel_width=sample_log_uniform(rng, 1.2, 5),
    )
    templates = [template] * variant_count
    if is_multicoloured and name in ("container", "package", "vehicle") and rng.random() < 0.75:
        names = [name] if name == "vehicle" or rng.random() < 0.6 else ["container", "package"]
        templates[1:] = [CATEGORIES[rng.choice(names)].sample_template(rng) for _ in range(variant_count + 2)]
        if name == "vehicle":
            templates = [other for other in templates if other.is_upright == template.is_upright]
    palette = palettes.sample_palette(rng, palettes.sample_object_colour(rng))
    if name == "person":
        palette[2] = palettes.sample_skin_colour(rng)
    extent = measure_extent(template)
    return ObjectClass(
        category=name,
        sprites=[render_sprite(rng, variant, surface, text_seed) for variant in templates],
        extent=extent / np.sqrt(extent.prod()),
        is_upright=template.is_upright,
        palette=palette,
        is_multicoloured=is_multicoloured,
        colour_spread=sample_log_uniform(rng, 0.008, 0.08),
        gloss=0.9 * rng.random() ** 2 * (0.15 if name in ("person", "standing_animal") else 1),
        shininess=sample_log_uniform(rng, 6, 70),
    )


def sample_classes(rng: Generator, name: str, has_uniform_shape: bool) -> list[ObjectClass]:
    """A class of category `name`, then up to three distractor classes, all of its shape if `has_uniform_shape`."""
    first = sample_class(rng, name, 8, rng.random() < CATEGORIES[name].multicolour_probability)
    distractor_count = rng.choice([0, 1, 2, 3], p=[0.25, 0.45, 0.2, 0.1])
    if first.is_multicoloured:
        distractor_count //= 2
    elif name in ("fruit", "tile", "disc", "standing_animal", "flower") and rng.random() < 0.3:
        drift = (first.palette[0] + palettes.sample_object_colour(rng) * (1, 1, 0.6)) / 2
        first = replace(first, colour_drift=drift)
    classes, silhouettes = [first], {CATEGORIES[name].silhouette}
    has_varying_colour, has_print_variant = first.is_multicoloured or first.colour_drift is not None, False
    for _ in range(distractor_count):
        selector = rng.random() * (0.6 if has_uniform_shape else 1)
        colour = palettes.sample_distinct_colour(rng, [other.palette[0] for other in classes])
        if has_varying_colour or selector > 0.74:
            if has_uniform_shape or silhouettes == SILHOUETTES:
                break
            other = sample_class(rng, sample_category(rng, silhouettes), 4)
            silhouettes.add(CATEGORIES[other.category].silhouette)
            classes.append(replace(other, palette=first.palette) if rng.random() < 0.6 else other)
        elif 0.4 < selector <= 0.6 and not has_print_variant and name != "person":
            has_print_variant = True
            classes.append(_add_label(rng, first, colour))
        else:
            other = sample_class(rng, name, 4) if selector > 0.6 else first
            palette = to_float32([colour, *other.palette[1:]])
            if _compute_primary_fraction(other) < 0.3:
                palette[1] = palettes.sample_distinct_colour(rng, [existing.palette[1] for existing in classes])
            classes.append(replace(other, palette=palette))
    return classes


def _compute_primary_fraction(object_class: ObjectClass) -> float:
    totals = object_class.sprites[0].weights.sum(axis=(0, 1))
    return float(totals[0] / totals[3])


def _add_label(rng: Generator, object_class: ObjectClass, colour: Array) -> ObjectClass:
    """A look-alike of `object_class` with a band or a central patch of `colour`."""
    offset, radii = rng.uniform(-0.1, 0.1, 2), rng.permutation([rng.uniform(0.13, 0.25), rng.choice([0.3, 1])])
    sprites = []
    for sprite in object_class.sprites:
        size, mask = np.array(sprite.weights.shape[1::-1]), np.zeros(sprite.weights.shape[:2], np.float32)
        cv2.ellipse(mask, (((0.5 + offset) * size).tolist(), (2 * radii * size).tolist(), 0), 1, -1)
        label = sprite.weights[..., 3:] * to_float32([0, 0, 1, 1])
        weights = sprite.weights + cv2.blur(mask, (2, 2))[..., None] * (label - sprite.weights)
        sprites.append(Sprite(weights, sprite.normals))
    primary, secondary, accent = object_class.palette
    if not all(palettes.are_colours_distinct(colour, other) for other in (secondary, accent)):
        colour = palettes.sample_distinct_colour(rng, [primary, secondary, accent])
    return replace(object_class, sprites=sprites, palette=to_float32([primary, secondary, colour]))
