"""A second device, made of meta tensors whose values are kept out of sight on the CPU.

As on a GPU, its tensors refuse `.numpy()` and refuse to mix with the CPU's. Unlike plain meta
tensors they can be trained on, since sizes may depend on values. It notes each operation that would
make the host wait for a GPU.
"""

import threading
import traceback
from contextlib import ExitStack

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from nerfcore.kernels.cuda.emulator import Emulator

aten = torch.ops.aten
FAKE, CPU = torch.device("meta"), torch.device("cpu")
_COPIES = {aten._to_copy.default, aten.copy_.default}
_INDEXING = {aten.index.Tensor, aten.index_put_.default, aten._index_put_impl_.default}
_ASKING = {aten._local_scalar_dense.default, aten.nonzero.default, aten.masked_select.default}


class FakeDevice:
    def __init__(self):
        self._real, self._fake = {}, {}  # storages, by the address of their counterpart
        self._trainer = threading.current_thread()
        self.waits = []  # the places in nerfcore that caused them

    def enter(self):
        """For this thread."""
        stack = ExitStack()
        stack.enter_context(_Constructors())
        stack.enter_context(_Operations(self))
        return stack

    def real(self, tensor):
        with no_dispatch():
            return _view(self._real[tensor.untyped_storage()._cdata], tensor)

    def fake(self, tensor):
        storage = tensor.untyped_storage()
        with no_dispatch():
            if storage._cdata not in self._fake:
                twin = torch.UntypedStorage(storage.nbytes(), device=FAKE)
                self._fake[storage._cdata], self._real[twin._cdata] = twin, storage
            return _view(self._fake[storage._cdata], tensor)

    def note_wait(self):
        frames = [frame for frame in traceback.extract_stack() if "/nerfcore/" in frame.filename]
        if frames and threading.current_thread() is self._trainer:
            self.waits.append(frames[-1].name)


def _view(storage, like):
    empty = torch.empty(0, dtype=like.dtype, device=storage.device)
    return empty.set_(storage, like.storage_offset(), like.shape, like.stride())


class _Constructors(TorchFunctionMode):
    """torch drops the data of these before any operation sees it."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = options or {}
        if function is torch.Tensor.new_tensor and arguments[0].is_meta:
            return torch.tensor(arguments[1], **{"dtype": arguments[0].dtype} | options).to(FAKE)
        if function in (torch.tensor, torch.as_tensor) and options.get("device") == FAKE:
            return function(*arguments, **options | {"device": CPU}).to(FAKE)
        return function(*arguments, **options)


class _Operations(TorchDispatchMode):
    def __init__(self, device):
        super().__init__()
        self._device = device

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options, device = options or {}, self._device
        tensors = [t for t in tree_leaves((arguments, options)) if isinstance(t, torch.Tensor)]
        fakes, asked = [t for t in tensors if t.is_meta], options.get("device")
        if not fakes and asked != FAKE:
            return operation(*arguments, **options)
        on_host = [t for t in tensors if not t.is_meta and t.dim()]
        if on_host and operation not in _COPIES:
            raise RuntimeError(f"{operation} mixes the device's tensors with the CPU's")
        crosses = operation in _COPIES and (len(fakes) < len(tensors) or asked == CPU)
        masks = operation in _INDEXING and any(t.dtype == torch.bool for t in tensors[1:])
        if crosses or masks or operation in _ASKING:
            device.note_wait()

        given = {}

        def to_real(value):
            if isinstance(value, torch.Tensor):
                real = device.real(value) if value.is_meta else value
                given[id(real)] = value, real
                return real
            return CPU if isinstance(value, torch.device) else value

        def from_real(value):
            if not isinstance(value, torch.Tensor):
                return value
            if id(value) in given:
                return given[id(value)][0]
            return value if asked == CPU else device.fake(value)

        real_arguments, real_options = tree_map(to_real, (arguments, options))
        return tree_map(from_real, operation(*real_arguments, **real_options))


class FakeDeviceEmulator(Emulator):
    def __init__(self, device):
        super().__init__()
        self.device, self._fake_device = FAKE, device

    def _address_of(self, tensor):
        return self._fake_device.real(tensor).data_ptr()
