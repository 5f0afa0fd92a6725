"""What an operation with derivatives of its own has to state."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from covgeo._arrays.coercion import Array


class Call(NamedTuple):
    """What a rule knows of the call that it differentiates."""

    inputs: Sequence[Array]
    result: Any
    wanted: Sequence[bool]  # which inputs need a gradient


class Rules(ABC):
    """A computation, and its rules for reverse mode, forward mode and `vmap`.

    A rule takes None for a gradient or tangent that is zero, and may give None. It gives a
    gradient for the first few inputs: the others are constants, or follow from those.
    """

    constant_outputs = 0  # this many of the last outputs have no derivative
    uses_kernels = True  # so tensors on the host are computed on as NumPy arrays

    @abstractmethod
    def compute(self, *inputs: Any, **_: Any) -> Any:
        """One raw array or a tuple of them, from raw inputs."""

    def pullback(self, call: Call, *gradients: Any, **_: Any) -> Sequence[Array]:
        """Reverse mode: the gradients of the inputs, from those of the outputs."""
        self.refuse()

    def pushforward(self, call: Call, *tangents: Any, **_: Any) -> Any:
        """Forward mode: the tangents of the outputs, from those of the inputs."""
        self.refuse()

    def refuse(self) -> NoReturn:
        raise NotImplementedError(f"{self!r} has no derivative.")

    @abstractmethod
    def mapped(self, *inputs: Array) -> Any:
        """`vmap`: the outputs for inputs with one more axis in front, where it may have size 1."""
