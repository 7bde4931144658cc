"""Reads and writes the container. `docs/saved-files.md` describes what goes in it."""

import io
import json
import math
import os
import zipfile
from typing import Any

import numpy as np
from numpy.lib import format as npy

from bayesreg.errors import InputError
from bayesreg.storage.atomic import replacing

FORMAT = "bayesreg posterior"
VERSION = 4
_INDEX = "posterior.json"


def write_archive(path: str | os.PathLike[str], content: dict[str, Any]) -> None:
    """Each array in `content` becomes a member of its own, and {"array": its name} in the JSON."""
    with replacing(path) as stream, zipfile.ZipFile(stream, "w") as archive:

        def store(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            name = f"{len(archive.namelist())}.npy"
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                npy.write_array(member, value, version=(1, 0), allow_pickle=False)
            return {"array": name}

        index = json.dumps({"format": FORMAT, "version": VERSION, **content}, default=store, indent=1)
        archive.writestr(zipfile.ZipInfo(_INDEX), index)


def _array(content: bytes) -> np.ndarray:
    stream = io.BytesIO(content)
    npy.read_magic(stream)
    shape, _, dtype = npy.read_array_header_1_0(stream)
    if dtype.kind not in "fiub" or math.prod(shape) * dtype.itemsize > len(content):
        raise ValueError("an array is not plain numbers, or is cut short")
    return npy.read_array(io.BytesIO(content), allow_pickle=False)


def read_archive(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(os.path.expanduser(path)) as archive:
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()):
                raise ValueError("it is compressed")
            index = archive.read(_INDEX)
            header = json.loads(index)
            if header["format"] != FORMAT:
                raise ValueError("it names another format")
            if header["version"] <= VERSION:

                def restore(value: dict[str, Any]) -> Any:
                    is_array = list(value) == ["array"] and str(value["array"]).endswith(".npy")
                    return _array(archive.read(value["array"])) if is_array else value

                return json.loads(index, object_hook=restore)
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (zipfile.BadZipFile, OSError, EOFError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} is not a saved bayesreg posterior, or is truncated or damaged ({error}).") from None
    raise InputError(
        f"{path} has format version {header['version']}, from a newer bayesreg; this one reads up to version "
        f"{VERSION}. Upgrade bayesreg."
    )
