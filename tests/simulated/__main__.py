"""`python -m simulated COMMAND...` runs a command on the simulated CUDA platform."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from . import libraries

with tempfile.TemporaryDirectory() as home:
    environment = libraries.cuda_environment(libraries.build(Path(home)))
    sys.exit(subprocess.run(sys.argv[1:], env=os.environ | environment).returncode)
