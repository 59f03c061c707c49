"""Mixed precision: networks in 16 bits, everything else in 32."""

from collections.abc import Sequence

import torch
from torch import Tensor

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_STEPS_BEFORE_GROWTH = 200


class Precision:
    """fp16 would round small gradients to zero, so its loss is scaled up as far as stays finite."""

    def __init__(self, name: str, device: torch.device) -> None:
        self._name, self._device = name, device
        self.scale, self._good_steps = (2.0**16 if name == "fp16" else 1.0), 0

    def autocast(self) -> torch.autocast:
        return torch.autocast(self._device.type, _DTYPES.get(self._name), self._name in _DTYPES)

    def unscale(self, gradients: Sequence[Tensor]) -> bool:
        """Whether the gradients are now fit to apply. If not, they are cleared."""
        if self._name != "fp16":
            return True
        finite = all(gradient.sum().isfinite() for gradient in gradients)
        for gradient in gradients:
            if finite:
                gradient.div_(self.scale)
            else:
                gradient.zero_()
        self._good_steps = self._good_steps + 1 if finite else 0
        if not finite:
            self.scale /= 2
        elif self._good_steps % _STEPS_BEFORE_GROWTH == 0:
            self.scale = min(2 * self.scale, 2.0**30)
        return finite

    def state(self) -> dict[str, Tensor]:
        return {"precision": torch.tensor([self.scale, self._good_steps], dtype=torch.float64)}

    def restore(self, state: dict[str, Tensor]) -> None:
        self.scale, self._good_steps = float(state["precision"][0]), int(state["precision"][1])
