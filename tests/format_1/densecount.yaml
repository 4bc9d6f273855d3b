# A densecount workspace. Commands rewrite this file; you may edit it too.
format_version: 1
recipe: tiny.yaml
model: runs/001-pretrain/model
split:
  ratio: 0.75
  seed: 1
