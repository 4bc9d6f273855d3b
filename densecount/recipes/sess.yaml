extends: faster-rcnn-r50
description: SESS in 2D on Faster R-CNN R50, a baseline of Dual Consistency's.

ssl:
  method: {kind: sess}
