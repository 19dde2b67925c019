"""`python -m tuner` is `sketch-tune`."""

import sys

from tuner.cli import main

sys.exit(main())
