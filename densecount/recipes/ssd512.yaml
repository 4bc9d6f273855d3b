extends: ssd300
description: SSD512 on VGG-16, supervised, on CSD's schedule.

detector: {side: 512}
feed:
  resize: {side: 512}
