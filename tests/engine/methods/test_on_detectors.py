"""The methods on real detectors: mirroring, and where gradients go."""

from dataclasses import replace
from math import exp
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from densecount.core.dataset import LabelledImage, Labels, TrainingData
from densecount.engine.distributed import DistributedContext
from densecount.engine.step_info import StepInfo
from densecount.engine.transforms.batches import BatchSampler
from densecount.engine.transforms.feeds.whole import WholeImageFeed, WholeImageSettings
from densecount.inference.resize import ShortSide
from tests.coco_samples import write_image
from tests.engine import toys

CONSISTENCY_LOSS_NAMES = {"iou", "cpd", "proposals", "centres", "classes", "sizes", "flip class", "flip box"}


def build_equivariant_detector(kind):
    """A detector that is exactly flip-equivariant, and yet predicts a different, non-zero dx at each position."""
    detector = toys.build_detector(kind)
    original_forward = detector.forward

    def forward(images):
        maps = original_forward(images)
        grey = images.mean(1, keepdim=True)
        slope = nn.functional.conv2d(grey, torch.tensor([[[[-1.0, 0, 1]]]]), padding=(0, 1))  # a flip negates it
        logits, offsets = [], []
        for level in maps.logits:
            even, odd = (
                nn.functional.adaptive_avg_pool2d(x, level.shape[1:3])[:, 0, :, :, None] for x in (grey, slope)
            )
            anchors = torch.linspace(1, 2, level.shape[3])
            logits.append((8 * even * anchors - 1)[..., None] * torch.linspace(0.5, 1, level.shape[4]))
            offsets.append(torch.stack([odd * anchors, even * anchors, even * anchors, -even * anchors], 4))
        features = [torch.cat([grey, slope], 1)]
        return replace(maps, logits=logits, offsets=offsets, features=features)

    def classify(maps, rois):
        from torchvision.ops import roi_align

        even, odd = roi_align(maps.features[0], list(rois), 1, sampling_ratio=2, aligned=True).flatten(1).unbind(1)
        offsets = torch.stack([odd, even, even, -even], 1)[:, None].expand(-1, 2, -1)
        return torch.stack([-even, even, 2 * even], 1), offsets

    detector.forward, detector.classify_regions = forward, classify
    return detector


@pytest.mark.parametrize("kind", ["dense", "faster_rcnn", "rfcn", "retinanet"])
@pytest.mark.parametrize("name", ["dual_consistency", "sess", "csd"])
def test_equivariant_predictions_have_zero_loss_on_a_padded_image(tmp_path, name, kind):
    image = LabelledImage(
        write_image(tmp_path / "a.png", size=(101, 75)), (101, 75), Labels.from_arrays([10, 10, 40, 40])
    )
    feed = WholeImageFeed(
        WholeImageSettings(resize=ShortSide(short=75, longest=200)), TrainingData(classes=("a",), labelled=(image,))
    )
    detector = build_equivariant_detector(kind)
    batch = BatchSampler(feed, 1, 0, detector.size_multiple, 0, DistributedContext(torch.device("cpu"))).sample_batch(
        [image], [], StepInfo(5, 0.8)
    )
    assert batch.images.shape[3] > 101
    settings = {"background_elimination": "none"} if name == "csd" else {"min_score": 0.4}
    method = toys.build_method(name, detector, **settings).eval()

    def sum_consistency_losses(batch):
        return sum(loss.item() for key, loss in method(batch).items() if key in CONSISTENCY_LOSS_NAMES)

    assert sum_consistency_losses(batch) == pytest.approx(0, abs=1e-3)
    if name != "csd":
        assert sum_consistency_losses(replace(batch, perturbed_images=batch.images.roll(3, 3))) > 0.02


@pytest.mark.parametrize("kind", ["faster_rcnn", "rfcn"])
@pytest.mark.parametrize(
    ("name", "settings", "has_rpn_gradient"),
    [
        ("dual_consistency", {"min_pair_score": 0}, True),
        ("dual_consistency", {"proposal_consistency": False, "min_pair_score": 0}, False),
        ("csd", {"background_elimination": "none"}, False),
    ],
)
def test_only_proposal_consistency_trains_the_rpn_on_unlabelled_images(kind, name, settings, has_rpn_gradient):
    def compute_gradients(unlabelled):
        method, images = (
            toys.build_method(name, toys.build_detector(kind), **settings),
            toys.generate_noise_images(kind, 3),
        )
        sum(method(toys.build_batch(images[[0, unlabelled]])).values()).backward()
        assert not method.teacher or all(weight.grad is None for weight in method.teacher.parameters())
        modules = method.student.rpn, method.student.head
        return [torch.cat([weight.grad.flatten() for weight in module.parameters()]) for module in modules]

    (rpn, head), (other_rpn, other_head) = compute_gradients(1), compute_gradients(2)
    assert torch.equal(rpn, other_rpn) != has_rpn_gradient
    assert not torch.equal(head, other_head)


def test_the_total_is_supervised_on_labelled_images_plus_ramped_consistency_on_all():
    student, images = toys.build_detector("retinanet"), toys.generate_noise_images("retinanet")
    method = toys.build_method("dual_consistency", student, min_score=0.0105, min_pair_score=0, ramp_up=1)
    losses = method(toys.build_batch(images))
    supervised = student.compute_losses(
        student(images[:1].flip(3)), [toys.build_target([(86, 20, 118, 50), (28, 60, 68, 90)])]
    )
    image_losses = [
        method.compute_consistency_losses(student(one.flip(3)), student(one))["iou"].item() for one in images.split(1)
    ]
    assert losses["box"].item() == pytest.approx(supervised["box"].item(), rel=1e-4)
    assert losses["iou"].item() == pytest.approx(exp(-1.25) * np.mean(image_losses), rel=1e-3)
    assert min(image_losses) > 0


def test_stac_doubles_the_loss_on_recoloured_pseudo_labelled_images():
    student, images = toys.build_detector("retinanet"), toys.generate_noise_images("retinanet")
    batch = replace(toys.build_batch(images, [toys.build_target()] * 2), perturbed_images=-images)
    expected = 2 * sum(student.compute_losses(student(-images[1:]), [toys.build_target()]).values())
    assert toys.build_method("stac", student)(batch)["pseudo"].item() == pytest.approx(expected.item(), rel=1e-4)


@pytest.mark.parametrize("kind", toys.SETTINGS)
@pytest.mark.parametrize("name", ["pseudo_boxes", "dual_consistency", "sess", "csd", "stac"])
def test_every_method_runs_on_every_detector(name, kind):
    method = toys.build_method(
        name,
        toys.build_detector(kind),
        **({"min_score": 0.4} if kind == "ssd" and name != "csd" and name != "pseudo_boxes" else {}),
    )
    targets = (
        [toys.build_target(), toys.build_target([], [(0, 0, 50, 50)])] if name in ("stac", "pseudo_boxes") else None
    )
    sum(method(toys.build_batch(toys.generate_noise_images(kind), targets)).values()).backward()
    gradients = torch.cat([weight.grad.flatten() for weight in method.student.parameters() if weight.grad is not None])
    assert gradients.isfinite().all()
    assert gradients.any()


@pytest.mark.parametrize(("earlier_steps", "expected"), [(0, 8), (100, 6), (9000, 4)])
def test_the_teacher_is_saved_averaged_with_its_start_by_their_steps(earlier_steps, expected):
    student = toys.build_detector("dense")
    method = toys.build_method("pseudo_boxes", student, earlier_steps)
    method.get_trained_detector().to_offsets.bias.data += 8
    student.to_offsets.bias.data += 100
    method.finish_stage(300)
    assert method.get_trained_detector().to_offsets.bias.tolist() == pytest.approx([expected] * 4)


@pytest.mark.parametrize(("earlier_steps", "start_share", "expected"), [(990, 0.5, 1), (0, 0.5, 100), (990, 0, 100)])
def test_the_teachers_warmup_continues_from_a_retained_initial_model(earlier_steps, start_share, expected):
    student = toys.build_detector("dense")
    method = toys.build_method("pseudo_boxes", student, earlier_steps, start_share=start_share)
    student.to_offsets.bias.data += 100
    method.finish_step(SimpleNamespace(images=(), labelled_count=0, step_info=StepInfo(0, 0)))
    assert method.get_trained_detector().to_offsets.bias.tolist() == pytest.approx([expected] * 4)
