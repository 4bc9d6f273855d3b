description: Dual Consistency's Table 3, the ablations. Published figures are on SKU-110K.
metrics: [AP]
data:
  10%: {ratio: 0.1}
  20%: {ratio: 0.2}
  50%: {ratio: 0.5}
  100%: {ratio: 1}
rows:
  - name: Supervised
    recipe: faster-rcnn-r50
    published: {10%: [48.2], 20%: [49.7], 50%: [52.0], 100%: [53.8]}
  - name: IoU-aware only
    recipe: dual-consistency-iou
    published: {10%: [52.2], 20%: [53.5], 50%: [54.6], 100%: [55.7]}
  - name: Proposal only
    recipe: dual-consistency-proposal
    published: {10%: [51.9], 20%: [53.3], 50%: [54.7], 100%: [55.5]}
  - name: Dual Consistency
    recipe: dual-consistency
    published: {10%: [52.8], 20%: [54.1], 50%: [55.0], 100%: [56.3]}
