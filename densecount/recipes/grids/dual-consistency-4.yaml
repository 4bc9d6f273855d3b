description: Dual Consistency's Table 4, the detectors. Published figures are on SKU-110K.
metrics: [AP]
data:
  20%: {ratio: 0.2}
rows:
  - name: Faster R-CNN R50
    recipe: faster-rcnn-r50
    published: {20%: [49.7]}
  - name: Faster R-CNN R50 + Dual Consistency
    recipe: faster-rcnn-r50
    set: [ssl.method.kind=dual_consistency]
    published: {20%: [54.1]}
  - name: Faster R-CNN R101
    recipe: faster-rcnn-r101
    published: {20%: [49.9]}
  - name: Faster R-CNN R101 + Dual Consistency
    recipe: faster-rcnn-r101
    set: [ssl.method.kind=dual_consistency]
    published: {20%: [54.5]}
  - name: RetinaNet R50
    recipe: retinanet-r50
    published: {20%: [47.4]}
  - name: RetinaNet R50 + Dual Consistency
    recipe: retinanet-r50
    set: [ssl.method.kind=dual_consistency]
    published: {20%: [49.5]}
  - name: RetinaNet R101
    recipe: retinanet-r101
    published: {20%: [47.9]}
  - name: RetinaNet R101 + Dual Consistency
    recipe: retinanet-r101
    set: [ssl.method.kind=dual_consistency]
    published: {20%: [51.0]}
