"""Compiling by NVRTC, which comes with torch's CUDA wheels and needs neither toolkit nor GPU."""

import logging
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from nerfcore.errors import InputError, KernelError
from nerfcore.kernels.cuda.sources import Sources, keep, recall

log = logging.getLogger(__name__)

_OPTIONS = (
    "--std=c++17",
    "--device-as-default-execution-space",
    "--ftz=true",
    "--prec-div=false",
    "--prec-sqrt=false",
    "--generate-line-info",
    "--ptxas-options=--verbose",
)


class Compiled(NamedTuple):
    image: bytes  # a cubin, or PTX for a GPU that is newer than this NVRTC
    report: str  # with each kernel's registers and spills


def nvrtc_version() -> str:
    major, minor = _call("nvrtcVersion")
    return f"{major}.{minor}"


def cached_image(sources: Sources, file: Path, architecture: int) -> bytes:
    """`architecture` is 86 for compute capability 8.6."""
    name = f"{file.stem}-sm_{architecture}-{sources.key([file], _OPTIONS, nvrtc_version())}"
    if (image := recall(name)) is None:
        log.info("compiling %s for sm_%d", file.name, architecture)
        image = compile_file(file, architecture).image
        keep(name, image)
    return image


def compile_file(file: Path, architecture: int) -> Compiled:
    (known,) = _call("nvrtcGetSupportedArchs")
    if architecture < min(known):
        raise InputError(
            f"sm_{architecture}",
            f"this GPU is too old for NVRTC {nvrtc_version()}, which starts at sm_{min(known)}",
            "Install a torch built for an older CUDA, or set `device: cpu`",
        )
    nearest = max(other for other in known if other <= architecture)
    target, kind = ("sm", "CUBIN") if nearest == architecture else ("compute", "PTX")
    options = [*_OPTIONS, f"--gpu-architecture={target}_{nearest}", f"-I{file.parent}"]
    if tuple(_call("nvrtcVersion")) >= (12, 9):
        options.append("--no-cache")  # we keep our own, and a hit in its cache gives no report
    (program,) = _call("nvrtcCreateProgram", file.read_bytes(), file.name.encode(), 0, [], [])

    def output(what: str) -> bytes:
        content = bytearray(_call(f"nvrtcGet{what}Size", program)[0])
        _call(f"nvrtcGet{what}", program, content)
        return bytes(content)

    try:
        encoded = [option.encode() for option in options]
        (status,) = _nvrtc().nvrtcCompileProgram(program, len(encoded), encoded)
        report = output("ProgramLog").rstrip(b"\0").decode(errors="replace")
        if int(status):
            raise KernelError(f"NVRTC {nvrtc_version()} cannot compile {file}:\n{report}")
        return Compiled(output(kind), report)
    finally:
        _nvrtc().nvrtcDestroyProgram(program)


def _call(function: str, *arguments: Any) -> list[Any]:
    status, *results = getattr(_nvrtc(), function)(*arguments)
    if int(status):
        raise KernelError(f"{function} failed with {status.name}")
    return list(results)


@cache
def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # loads the library
    except (ImportError, RuntimeError) as error:
        raise InputError(
            "NVRTC",
            f"it compiles the GPU's kernels, and cannot be loaded ({str(error).splitlines()[0]})",
            "Install torch's CUDA wheel, which brings it and cuda-bindings; or set `device: cpu`",
        ) from error
    return nvrtc
