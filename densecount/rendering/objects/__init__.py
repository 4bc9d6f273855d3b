"""Renders scenes of repeated objects of arbitrary classes, with exact labels, from a seed."""

from densecount.rendering.objects.scene import ObjectScene, render_object_scene

__all__ = ["ObjectScene", "render_object_scene"]
