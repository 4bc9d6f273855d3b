description: Dual Consistency's Table 1, the methods. Published figures are on SKU-110K.
metrics: [AP, AP75, AR300]
data:
  10%: {ratio: 0.1}
  20%: {ratio: 0.2}
  50%: {ratio: 0.5}
  100%: {ratio: 1}
rows:
  - name: Supervised
    recipe: faster-rcnn-r50
    published: {10%: [48.2, 51.4, 55.6], 20%: [49.7, 53.9, 53.7], 50%: [52.0, 57.8, 59.2], 100%: [53.8, 60.5, 60.7]}
  - name: CSD
    recipe: csd-faster-rcnn
    published: {10%: [50.6, 55.7, 56.9], 20%: [52.4, 58.2, 58.5], 50%: [53.7, 60.6, 60.0], 100%: [55.2, 62.8, 61.0]}
  - name: STAC
    recipe: stac
    published: {10%: [51.2, 56.3, 57.7], 20%: [52.6, 58.7, 59.0], 50%: [54.1, 61.0, 60.3], 100%: [55.2, 62.5, 61.2]}
  - name: SESS
    recipe: sess
    published: {10%: [50.8, 55.7, 57.1], 20%: [52.1, 57.7, 58.4], 50%: [52.9, 58.7, 59.9], 100%: [52.8, 59.1, 60.4]}
  - name: Dual Consistency
    recipe: dual-consistency
    published: {10%: [52.8, 59.2, 59.1], 20%: [54.1, 61.4, 60.4], 50%: [54.8, 62.6, 61.2], 100%: [56.3, 64.9, 62.5]}
