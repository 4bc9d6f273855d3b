extends: ssd512
description: CSD on SSD512, as in the paper.

ssl:
  method: {kind: csd}
