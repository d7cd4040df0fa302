"""The same as `bioml evaluate`."""

import sys

from bioml.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
