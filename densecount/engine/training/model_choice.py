"""The choices that a plan makes from its held-out images: which network teaches, and which model is the result."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from densecount.evaluation.calibration import MIN_RELIABLE_IMAGE_COUNT
from densecount.evaluation.hold_out import MIN_UNSEEN_COUNT, UNLABELLED_IMAGES_PER_UNSEEN_IMAGE
from densecount.inference.card import ErrorEstimate, HeldOutScores, ModelCard, TrainingProvenance

# In AP. A student ends above its teacher, so the large network may trail by about the noise of the images.
MAX_TEACHER_DEFICIT_ON_ONE_IMAGE = 4
MIN_SIGNIFICANT_AP = 5
SCORED_NETWORKS = {
    "pretrain": "the small network, from the labels alone",
    "trial": "the large network, from the labels alone",
    "ssl": "the small network, taught by the large one",
}
NO_ESTIMATE_EXPLANATION = (
    f"Estimating the count error of new photos needs {MIN_RELIABLE_IMAGE_COUNT} validation photos, or "
    f"{MIN_UNSEEN_COUNT * UNLABELLED_IMAGES_PER_UNSEEN_IMAGE} different unlabelled ones with confident objects in most."
)


class ModelChoice(NamedTuple):
    model: Path
    explanation: tuple[str, ...]  # lines


def is_large_network_the_teacher(models: Mapping[str, Path]) -> bool:
    """`models` maps stage names to their models, and has `pretrain` and `trial`."""
    small, large = _read_scores(models["pretrain"]), _read_scores(models["trial"])
    return MAX_TEACHER_DEFICIT_ON_ONE_IMAGE / small.photos >= small.AP - large.AP


def choose_model(models: Mapping[str, Path]) -> ModelChoice:
    """The `ssl` stage's model, unless another is more accurate by `MIN_SIGNIFICANT_AP`."""
    is_taught = "teacher" in models
    scores = {name: _read_scores(models[name]) for name in SCORED_NETWORKS if is_taught or name != "ssl"}
    small, large = scores["pretrain"], scores["trial"]
    caveat = " (so few photos give only a rough estimate)" * (small.photos < MIN_RELIABLE_IMAGE_COUNT)
    lines = [f"On {small.photos} held-out photo{'s' * (small.photos > 1)}, with {small.objects:,} objects{caveat}:"]
    for name, each in scores.items():
        lines.append(f"  AP {each.AP:4.1f}, count error {each.error_percent:4.1f}%: {SCORED_NETWORKS[name]}")
    if not is_taught:
        lines.append("The small network was the better one, so it labelled the unlabelled photos for itself.")
        return ModelChoice(models["ssl"], (*lines, *_describe_ssl_stage(models)))
    student = scores["ssl"]
    lines.append(f"The large network and the unlabelled photos added {student.AP - small.AP:+.1f} AP.")
    if small.AP >= student.AP + MIN_SIGNIFICANT_AP:
        lines.append(f"The model from the labels alone is clearly more accurate. The student is {models['ssl']}.")
        return ModelChoice(models["pretrain"], tuple(lines))
    if large.AP >= student.AP + MIN_SIGNIFICANT_AP and large.error_percent <= student.error_percent:
        lines.append(f"The large network is clearly more accurate. To count faster, give --model {models['ssl']}.")
        return ModelChoice(models["teacher"], tuple(lines))
    lines.append(f"The small network is kept, for its speed. To use the large one, give --model {models['teacher']}.")
    if (estimate := _read_provenance(models["ssl"]).estimate) and estimate.unseen_photos + estimate.rejected_photos:
        lines.extend(_describe_estimate(estimate))  # more reliable than the error on one or two held-out images
    return ModelChoice(models["ssl"], tuple(lines))


def describe_result(models: Mapping[str, Path]) -> tuple[str, ...]:
    """The lines for an `ssl` stage that has no held-out images."""
    teacher = "large" if "teacher" in models else "small"
    return f"The {teacher} network labelled the unlabelled photos.", *_describe_ssl_stage(models)


def _describe_ssl_stage(models: Mapping[str, Path]) -> Iterator[str]:
    provenance = _read_provenance(models["ssl"])
    estimate = provenance.estimate or ErrorEstimate()
    yield from _describe_estimate(estimate)
    if estimate.error_percent is None:
        return
    initial = _read_provenance(models["pretrain"]) if "pretrain" in models else None
    if (change := estimate.count_change_percent) is not None:
        yield f"The ssl stage changed such counts by about {change:.1f}%, which bounds the unlabelled photos' gain."
    elif initial and initial.threshold_chosen_on == provenance.threshold_chosen_on and not estimate.unseen_photos:
        yield f"The unlabelled photos added {provenance.calibration_AP - initial.calibration_AP:+.1f} AP there."
    else:
        yield "To see what the unlabelled photos added, compare it with the model of `pretrain` in `eval`."


def _describe_estimate(estimate: ErrorEstimate) -> Iterator[str]:
    error_percent, photo_count = estimate.error_percent, estimate.unseen_photos + estimate.rejected_photos
    if estimate.rejected_photos:
        yield (
            f"The model finds few confident objects in {estimate.rejected_photos} of {photo_count} unlabelled photos "
            "that it did not train on. If they hold its objects, label some like them."
        )
    if error_percent is None:
        yield NO_ESTIMATE_EXPLANATION
    elif photo_count:
        photos = f"{estimate.unseen_photos} unlabelled photos that it did not train on"
        photos = f"the other {estimate.unseen_photos}" if estimate.rejected_photos else photos
        yield f"The model's count error is roughly {max(error_percent, 1):.0f}%, judging by its scores on {photos}."
    else:
        yield f"The model's count error is {error_percent:.1f}% on the validation photos, which set its threshold."


def _read_provenance(model: Path) -> TrainingProvenance:
    provenance = ModelCard.read_file(model).training
    assert provenance
    return provenance


def _read_scores(model: Path) -> HeldOutScores:
    scores = _read_provenance(model).held_out
    assert scores
    return scores
