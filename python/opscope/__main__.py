"""`python -m opscope`: the opscope program, running scripts with this interpreter.

It imports only what is built in or loaded already, as the working folder is first on sys.path.
"""

import _signal  # type: ignore[import-not-found]
import os
import sys

from . import _core


def main() -> None:
    os.environ["OPSCOPE_PYTHON"] = sys.executable
    _signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)
    os.execv(f"{os.path.dirname(_core.__file__)}/bin/opscope", ["opscope", *sys.argv[1:]])


if __name__ == "__main__":
    main()
