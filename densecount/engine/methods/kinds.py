"""The method class and the settings class for each `method.kind`. Saved files hold these keys."""

from densecount.engine.components import ComponentKinds
from densecount.engine.methods.cached_features import CachedFeatures, CachedFeatureSettings
from densecount.engine.methods.csd import Csd, CsdSettings
from densecount.engine.methods.distillation import Distillation, DistillationSettings
from densecount.engine.methods.dual_consistency import DualConsistency, DualConsistencySettings
from densecount.engine.methods.pseudo_boxes import PseudoBoxes, PseudoBoxSettings
from densecount.engine.methods.sess import Sess, SessSettings
from densecount.engine.methods.stac import Stac, StacSettings
from densecount.engine.methods.supervised import Supervised, SupervisedSettings

METHODS: ComponentKinds = {
    "cached_features": (CachedFeatures, CachedFeatureSettings),
    "csd": (Csd, CsdSettings),
    "distillation": (Distillation, DistillationSettings),
    "dual_consistency": (DualConsistency, DualConsistencySettings),
    "pseudo_boxes": (PseudoBoxes, PseudoBoxSettings),
    "sess": (Sess, SessSettings),
    "stac": (Stac, StacSettings),
    "supervised": (Supervised, SupervisedSettings),
}
