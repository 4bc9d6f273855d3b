extends: faster-rcnn-r50
description: Dual Consistency on Faster R-CNN R50, as in the paper.

ssl:
  method:
    kind: dual_consistency
    ema_decay: 0.99
    weights: {iou: 1, centre: 0.5, score: 1, size: 2, proposal_offsets: 2, proposal_score: 1}
    student_augment: # the student's photo is always flipped as well
      - RandomBrightnessContrast: {brightness_limit: 0.125, contrast_limit: 0, p: 0.5}
      - RandomBrightnessContrast: {brightness_limit: 0, contrast_limit: 0.1, p: 0.5}
