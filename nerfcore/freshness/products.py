"""The records of a run's products: the model that each was made from, and its files."""

from nerfcore.config.folders import RunFolder
from nerfcore.freshness.reasons import read_record, why_damaged, why_no_record
from nerfcore.store.digests import tree_digests
from nerfcore.store.records import Format
from nerfcore.store.results import TRAINING

PRODUCT = Format("product", 1, "run", has_checksum=True)


def record_product(folder: RunFolder, name: str) -> None:
    outputs = tree_digests(folder.root, [folder.products / name])
    PRODUCT.write(folder.product_record(name), {"model_sha256": _model(folder), "outputs": outputs})


def why_product(folder: RunFolder, name: str) -> str | None:
    if (record := read_record(PRODUCT, folder.product_record(name))) is None:
        return why_no_record(folder.product_record(name))
    if record["model_sha256"] != _model(folder):
        return "it was made from another model"
    return why_damaged(folder.root, record["outputs"])


def _model(folder: RunFolder) -> str | None:
    return (read_record(TRAINING, folder.training) or {}).get("model_sha256")
