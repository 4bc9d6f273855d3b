"""The keys and types of a recipe."""

from typing import Annotated, Literal, Self, get_args

from pydantic import BaseModel, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

Fraction = Annotated[float, Field(ge=0, le=1)]
StageName = Literal["pretrain", "ssl"]
STAGE_NAMES: tuple[StageName, ...] = get_args(StageName)
SectionName = StageName | Literal["distillation"]
# These stages of a plan use the `pretrain` section of the teacher's recipe.
TeacherStageName = Literal["trial", "teacher"]
TEACHER_STAGE_NAMES: tuple[TeacherStageName, ...] = get_args(TeacherStageName)
PlannedStageName = StageName | TeacherStageName


class Settings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """A group of settings in which an unknown key is an error."""


class ComponentConfig(BaseModel, frozen=True, extra="allow"):
    """A detector, feed or method. `kind` selects its class in the engine, whose settings validate the other keys."""

    kind: str


class OptimiserConfig(Settings, frozen=True):
    kind: Literal["adamw", "sgd"]
    muon: bool = False  # with adamw: Muon updates the hidden layers after the backbone
    learning_rate: PositiveFloat
    backbone_rate: Fraction = 1  # the backbone's fraction of `learning_rate`
    weight_decay: NonNegativeFloat = 0
    momentum: Fraction = 0.9
    warmup: Fraction = 0  # like `milestones`, a fraction of the stage
    decay: Literal["cosine", "milestones"] = "cosine"
    milestones: tuple[Fraction, ...] = ()  # the learning rate is multiplied by 0.1 at each
    max_gradient_norm: PositiveFloat | None = None


class StageConfig(Settings, frozen=True):
    method: ComponentConfig
    optimiser: OptimiserConfig
    batch: PositiveInt | None = None  # None: from the device and its memory
    unlabelled_share: Fraction | None = 0  # of each batch; None: in proportion to the image counts
    reuse_labelled: bool = False  # with no unlabelled images, the labelled ones are also used without labels
    steps: PositiveInt | None = None
    epochs: PositiveFloat | None = None  # applies when `steps` is not set
    min_steps: PositiveInt = 1
    max_steps: PositiveInt | None = None

    @model_validator(mode="after")
    def validate_length(self) -> Self:
        if self.steps is None and self.epochs is None:
            raise ValueError("needs steps or epochs")
        return self


class Recipe(Settings, frozen=True):
    name: str
    description: str = ""
    detector: ComponentConfig
    feed: ComponentConfig
    pretrain: StageConfig
    ssl: StageConfig
    # Replaces a `pseudo_boxes` ssl stage, if its teacher does as well as the pretrained model on held-out labels.
    distillation: StageConfig | None = Field(None, exclude_if=lambda config: config is None)
    # Pretraining's fraction of --steps, and its maximum fraction of --minutes, in train-ssl. 0 omits that stage.
    pretrain_share: float = Field(ge=0, lt=1)
    mixed_precision: bool = True
    empty_scenes: NonNegativeInt = 0  # rendered scenes without objects, added when fine-tuning the starter model
    threshold: Fraction | None = None  # the count threshold. None: the one with the lowest error
    packed: bool = False  # the model counts only objects that touch

    def get_section(self, name: SectionName) -> StageConfig:
        config: StageConfig = getattr(self, name)
        return config
