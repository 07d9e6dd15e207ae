"""pare makes vision models small and fast.

`Engine` runs a model. Each command is a function, such as `pare.quantize`, which returns the result
that `--json` would print. Notes and warnings go to the logger "pare".
"""

from pare._engine import Engine as Engine
from pare._engine import TensorInfo as TensorInfo
from pare._library import Error as Error
from pare._library import Status as Status
from pare._library import version as _version
from pare._steps import *  # noqa: F403

__version__: str = _version()
