extends: faster-rcnn-r50
description: STAC on Faster R-CNN R50, a baseline of Dual Consistency's.

ssl:
  method: {kind: stac, min_score: 0.9, unlabelled_weight: 2}
