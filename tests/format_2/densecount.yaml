# A densecount workspace. Commands rewrite this file; you may edit it too.
format_version: 1
recipe: null
model: null
split: null
