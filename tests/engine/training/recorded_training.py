"""The command line, with each rank recording its batches and its final weights in `rank-N.json`."""

import hashlib
import json
from pathlib import Path

from torch import distributed

from densecount.cli.app import main
from densecount.engine.methods.supervised import Supervised
from densecount.engine.training.state import TrainingState

record = {"steps": [], "batches": [], "saves": 0}
after_step, save_checkpoint = Supervised.finish_step, TrainingState.save_checkpoint


def compute_digest(tensors):
    return hashlib.sha256(b"".join(tensor.detach().contiguous().numpy().tobytes() for tensor in tensors)).hexdigest()


def record_step(method, batch):
    after_step(method, batch)
    record["steps"].append(batch.step_info.step)
    record["batches"].append(compute_digest([batch.images]))
    record["weights"] = compute_digest(method.student.parameters())
    write_record()


def write_record():
    Path(f"rank-{distributed.get_rank()}.json").write_text(json.dumps(record))


def record_checkpoint(state, path):
    record["saves"] += 1
    save_checkpoint(state, path)
    write_record()


Supervised.finish_step, TrainingState.save_checkpoint = record_step, record_checkpoint

if __name__ == "__main__":
    from densecount.engine.training import monitoring

    monitoring.CHECKPOINT_SECONDS = 0
    main()
