extends: dual-consistency
description: Dual Consistency with the IoU-aware losses alone.

ssl:
  method: {proposal_consistency: false}
