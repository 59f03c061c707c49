"""LPIPS's weights: from their publishers, or from a folder that the user has filled."""

import os
from collections.abc import Iterable
from pathlib import Path

from nerfcore.errors import InputError
from nerfcore.store.download import download
from nerfcore.store.locks import sole_writer

FOLDER_VARIABLE, OFFLINE_VARIABLE = "NERFCORE_WEIGHTS", "NERFCORE_OFFLINE"

_TORCHVISION = "https://download.pytorch.org/models"
_AUTHORS = (
    "https://raw.githubusercontent.com/richzhang/PerceptualSimilarity/master/lpips/weights/v0.1"
)
# The backbone and then the linear heads, each with the start of its SHA-256.
SOURCES = {
    "vgg": {
        f"{_TORCHVISION}/vgg16-397923af.pth": "397923af",
        f"{_AUTHORS}/vgg.pth": "a78928a0af1e5f0f",
    },
    "alex": {
        f"{_TORCHVISION}/alexnet-owt-7be5be79.pth": "7be5be79",
        f"{_AUTHORS}/alex.pth": "df73285e35b22355",
    },
}


def weights_folder() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get(FOLDER_VARIABLE) or caches / "nerfcore" / "weights")


def weight_files(network: str) -> list[Path]:
    return [weights_folder() / Path(url).name for url in _sources(network)]


def has_weights(network: str) -> bool:
    return all(map(os.path.isfile, weight_files(network)))


def fetch_weights(networks: Iterable[str]) -> None:
    for network in (network for network in networks if not has_weights(network)):
        if os.environ.get(OFFLINE_VARIABLE):
            raise InputError(OFFLINE_VARIABLE, "is set", "Unset it to fetch LPIPS's weights")
        with sole_writer(weights_folder()):
            for path, (url, sha256) in zip(
                weight_files(network), _sources(network).items(), strict=True
            ):
                if not path.is_file():
                    # Few attempts: a machine without a network comes here at every study's start.
                    download(url, path, sha256, attempts=2)


def _sources(network: str) -> dict[str, str]:
    return SOURCES[network.removesuffix("_legacy")]
