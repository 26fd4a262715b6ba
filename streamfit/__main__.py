"""The entry point of `python -m streamfit`."""

import sys

from streamfit.cli import main

if __name__ == "__main__":
    sys.exit(main())
