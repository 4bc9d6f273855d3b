"""Active learning: selecting the unlabelled images to label next, with draft labels."""

from dataclasses import dataclass
from pathlib import Path

from densecount.core.reporting import Reporter
from densecount.datasets.writing import validate_output_directory
from densecount.errors import UsageError
from densecount.inference.coverage import sort_by_coverage
from densecount.inference.result import Count
from densecount.workflows import datasets
from densecount.workflows.drafts import write_drafts
from densecount.workflows.models import Model, load_predictor
from densecount.workflows.outputs import create_draft
from densecount.workspace.settings import Workspace


@dataclass(frozen=True)
class Suggestion:
    image_path: Path
    count: Count

    @property
    def uncertain_count(self) -> int:
        return self.count.doubtful + len(self.count.near_misses)


def suggest_images(
    workspace: Workspace,
    image_count: int,
    output_directory: Path,
    *,
    label_format: str = "coco",
    model: Path | None = None,
    device: str = "auto",
    reporter: Reporter = Reporter(),
) -> list[Suggestion]:
    """Select `image_count` images, and write them to `output_directory` with the model's boxes as draft labels."""
    validate_output_directory(label_format, output_directory)
    datasets.get_summary(workspace)  # raises if the workspace has no images
    data = datasets.load_training_data(workspace)
    if not data.unlabelled:
        raise UsageError("there are no unlabelled photos to choose from; add some with `import --unlabelled DIR`")
    predictor = load_predictor(workspace, model, device, min(image_count, len(data.unlabelled)), reporter=reporter)
    reporter.report_message(
        f"Choosing from {len(data.unlabelled):,} unlabelled photos. Using the model {predictor.model_directory}."
    )
    images = {image.path: image for image in data.unlabelled}
    paths = sort_by_coverage(list(images), [image.path for image in data.labelled])[:image_count]
    suggestions = []
    for suggestion in predictor.map_images(
        lambda image, predictor: Suggestion(image.path, Model(predictor).count(image.path)),
        map(images.__getitem__, paths),
    ):
        suggestions.append(suggestion)
        reporter.report_progress("Counting", len(suggestions) / len(paths), {})
    class_names = data.classes if len(predictor.card.classes) == len(data.classes) == 1 else predictor.card.classes
    drafts = [create_draft(suggestion.image_path, suggestion.count) for suggestion in suggestions]
    write_drafts(workspace, label_format, drafts, class_names, output_directory, reporter)
    return suggestions
