"""`python -m paceline`, for where pip's folder of programs is not in PATH."""

import os
import sys

from ._binary import binary

os.execv(binary(), ["paceline", *sys.argv[1:]])
