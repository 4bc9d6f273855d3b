extends: dense
description: The recipe of train-ssl without labels. It fine-tunes the starter model on your photos and rendered scenes.

detector: {weights: starter}
feed: {object_size: 30, stretch: 1.15, slant: 0, hue: 0} # as in starter.yaml
ssl:
  method: {start_share: 0}
  optimiser: {muon: false, learning_rate: 0.002}
  unlabelled_share: 0.67
  epochs: 25

distillation: null
empty_scenes: 0
threshold: 0.5 # the teacher's object_score, since rendered scenes cannot calibrate a threshold for real images
packed: true
