"""Feedmill: the last mile between data and a training loop."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from feedmill.errors import FeedmillError, FeedmillWarning

if TYPE_CHECKING:
    from feedmill.dataset import Dataset, read
    from feedmill.loader.loader import Loader
    from feedmill.loader.mix import mix
    from feedmill.loader.tf_spec import tf_features
    from feedmill.manifest.manifest import Manifest
    from feedmill.packing.collate import collate_packed
    from feedmill.packing.plan import pack
    from feedmill.packing.sampler import PackSampler
    from feedmill.report.inspection import inspect
    from feedmill.serving.preprocessor import Preprocessor
    from feedmill.tensors.image import Image
    from feedmill.tensors.pad import Pad
    from feedmill.tensors.ragged import Ragged

__all__ = [
    "Dataset",
    "FeedmillError",
    "FeedmillWarning",
    "Image",
    "Loader",
    "Manifest",
    "PackSampler",
    "Pad",
    "Preprocessor",
    "Ragged",
    "collate_packed",
    "inspect",
    "mix",
    "pack",
    "read",
    "tf_features",
]

# Loaded on first use, so that `feedmill --help` does not wait for Arrow.
_HOMES = {
    "Dataset": "feedmill.dataset",
    "Image": "feedmill.tensors.image",
    "Loader": "feedmill.loader.loader",
    "Manifest": "feedmill.manifest.manifest",
    "PackSampler": "feedmill.packing.sampler",
    "Pad": "feedmill.tensors.pad",
    "Preprocessor": "feedmill.serving.preprocessor",
    "Ragged": "feedmill.tensors.ragged",
    "collate_packed": "feedmill.packing.collate",
    "inspect": "feedmill.report.inspection",
    "mix": "feedmill.loader.mix",
    "pack": "feedmill.packing.plan",
    "read": "feedmill.dataset",
    "tf_features": "feedmill.loader.tf_spec",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("feedmill")
    if name not in _HOMES:
        raise AttributeError(f"module 'feedmill' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
