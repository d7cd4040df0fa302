"""The same as `bioml train`."""

import sys

from bioml.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
