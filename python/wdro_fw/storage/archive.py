"""The model file: an uncompressed zip archive of one JSON document and the arrays' raw bytes."""

import json
import os
import secrets
import shutil
import zipfile
from pathlib import Path
from typing import IO, Any, TypeVar, overload

from wdro_fw.estimators.tabular import TabularEstimator
from wdro_fw.exceptions import ModelFileError, PluginError
from wdro_fw.storage.catalogue import Estimator
from wdro_fw.storage.codec import Reader, Writer
from wdro_fw.storage.migration import STEPS
from wdro_fw.storage.objects import build
from wdro_fw.storage.records import Misfit, One, Place, Record
from wdro_fw.storage.schema import ESTIMATORS, SCHEMA, VERSION

FORMAT = "wdro_fw model"
DOCUMENT = "model.json"

Kind = TypeVar("Kind")


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write an estimator to a file.

    Parameters
    ----------
    model : estimator
        An estimator of this package, fitted or not.
    path : str or path-like
        The file. If the writing fails, a file that is already there stays whole.
    """
    if not isinstance(model, TabularEstimator):
        raise ValueError(f"save takes an estimator of wdro_fw; got a {type(model).__name__}.")
    writer = Writer()
    document = {"format": FORMAT, "version": VERSION, "model": writer.write(model, "model")}
    try:
        _checked(document["model"], writer.members)
    except Misfit as error:
        raise ValueError(
            f"Cannot save a model that was changed after its fit: {error}. Fit it again."
        ) from error
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot save in {target.parent}: there is no such folder.")
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            with zipfile.ZipFile(file, "w") as archive:
                text = json.dumps(document, allow_nan=False).encode()
                for name, content in {DOCUMENT: text, **writer.members}.items():
                    archive.writestr(zipfile.ZipInfo(name), content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@overload
def load(path: str | os.PathLike[str], kind: None = None) -> Estimator: ...
@overload
def load(path: str | os.PathLike[str], kind: type[Kind]) -> Kind: ...
def load(path: str | os.PathLike[str], kind: type | None = None) -> Any:
    """Read what `save` wrote. The file holds data only: none of it is run.

    Parameters
    ----------
    path : str or path-like
        The file.
    kind : class, optional
        The class that the file must hold, such as `DRORegressor`. Type checkers then know it too.

    Returns
    -------
    estimator
        The estimator as it was saved.
    """
    if not isinstance(kind, type | None):
        raise ValueError(f"kind must be a class, such as wdro_fw.DRORegressor; got {kind!r}.")
    with open(path, "rb") as file:
        try:
            model = _read(file, os.fstat(file.fileno()).st_size)
        except (ModelFileError, PluginError):
            raise
        except Exception as error:
            raise ModelFileError(
                f"{os.fspath(path)} is damaged, or is not a model saved by wdro_fw "
                f"({type(error).__name__}: {error})."
            ) from error
    if kind is not None and not isinstance(model, kind):
        raise ModelFileError(
            f"{os.fspath(path)} holds a {type(model).__name__}, not a {kind.__name__}."
        )
    return model


def _read(file: IO[bytes], size: int) -> Any:
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
        is_packed = any(entry.compress_type != zipfile.ZIP_STORED for entry in entries)
        if is_packed or sum(max(e.file_size, e.compress_size) for e in entries) > size:
            raise ValueError(f"its contents are compressed, or exceed its own {size:,} bytes")
        members = {entry.filename: archive.read(entry) for entry in entries}
    document = json.loads(members.pop(DOCUMENT))
    if document["format"] != FORMAT or document["version"] < 1:
        raise ValueError("it has another format")
    if document["version"] > VERSION:
        raise ModelFileError(
            f"The file has format version {document['version']}, and this release reads up to "
            f"{VERSION}. Upgrade wdro_fw."
        )
    node = document["model"]
    for version in range(document["version"], VERSION):
        node = STEPS[version](node)
    return build(_checked(node, members))


def _checked(node: Any, members: dict[str, bytes]) -> Record:
    record = Reader(members).read(node)
    One(*ESTIMATORS).check(record, Place(SCHEMA, "model"))
    return record
