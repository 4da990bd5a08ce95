"""NumPy, imported when it is first used.

A command that works out no figures then saves a tenth of a second, and a user's app is loaded
first, so that what it sets for NumPy's threads still takes effect.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeAlias

__all__ = ["Flags", "Floats", "Ints", "Numbers", "np"]

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    Flags: TypeAlias = NDArray[np.bool_]
    Floats: TypeAlias = NDArray[np.float64]
    Ints: TypeAlias = NDArray[np.int64]
    Numbers: TypeAlias = Sequence[float] | Floats
else:

    class _NumPy:
        def __getattr__(self, name: str) -> Any:
            setattr(self, name, found := getattr(import_module("numpy"), name))
            return found

    np, Flags, Floats, Ints, Numbers = _NumPy(), Any, Any, Any, Any
