"""`python -m opscope`: the opscope program, running scripts with this interpreter."""

import os
import signal
import sys

from ._paths import PACKAGE

if __name__ == "__main__":
    os.environ["OPSCOPE_PYTHON"] = sys.executable
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(PACKAGE / "bin" / "opscope", ["opscope", *sys.argv[1:]])
