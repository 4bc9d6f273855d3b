"""The detector class and the settings class for each `detector.kind`. Saved files hold these keys."""

from densecount.engine.components import ComponentKinds
from densecount.engine.models.detectors.dense import DenseDetector, DenseSettings
from densecount.engine.models.detectors.faster_rcnn import FasterRcnn, FasterRcnnSettings
from densecount.engine.models.detectors.large import LargeDetector, LargeSettings
from densecount.engine.models.detectors.retinanet import RetinaNet, RetinaNetSettings
from densecount.engine.models.detectors.rfcn import Rfcn, RfcnSettings
from densecount.engine.models.detectors.ssd import Ssd, SsdSettings

DETECTORS: ComponentKinds = {
    "dense": (DenseDetector, DenseSettings),
    "faster_rcnn": (FasterRcnn, FasterRcnnSettings),
    "large": (LargeDetector, LargeSettings),
    "retinanet": (RetinaNet, RetinaNetSettings),
    "rfcn": (Rfcn, RfcnSettings),
    "ssd": (Ssd, SsdSettings),
}
