extends: faster-rcnn-r50
description: CSD on Faster R-CNN R50, a baseline of Dual Consistency's.

ssl:
  method: {kind: csd}
