description: Dual Consistency's Table 2, the methods. Published figures are on RebarDSC.
metrics: [AP, AP75, AR300]
data:
  10%: {ratio: 0.1}
  20%: {ratio: 0.2}
  50%: {ratio: 0.5}
  100%: {ratio: 1}
rows:
  - name: Supervised
    recipe: faster-rcnn-r50
    published: {10%: [57.3, 67.7, 63.9], 20%: [59.4, 71.2, 66.4], 50%: [61.1, 74.6, 67.6], 100%: [62.8, 76.9, 68.8]}
  - name: CSD
    recipe: csd-faster-rcnn
    published: {10%: [56.7, 66.2, 62.5], 20%: [60.6, 72.8, 65.2], 50%: [62.9, 77.5, 67.6], 100%: [64.6, 79.1, 69.0]}
  - name: STAC
    recipe: stac
    published: {10%: [57.3, 67.4, 63.5], 20%: [59.6, 71.2, 66.0], 50%: [60.7, 73.5, 67.0], 100%: [62.1, 76.8, 68.3]}
  - name: SESS
    recipe: sess
    published: {10%: [57.2, 67.1, 63.1], 20%: [59.3, 71.3, 65.2], 50%: [61.7, 75.3, 66.9], 100%: [62.9, 77.6, 68.6]}
  - name: Dual Consistency
    recipe: dual-consistency
    published: {10%: [59.7, 70.5, 66.6], 20%: [62.7, 76.2, 68.2], 50%: [64.0, 78.9, 69.6], 100%: [65.7, 81.6, 71.1]}
