extends: ssd300
description: CSD on SSD300, as in the paper.

ssl:
  method: {kind: csd}
