"""The package's test. It fails until `count` is fixed."""

import sys

from tally import count

found = count("/data/app.log", b"ERROR")
if found != 16384:
    sys.exit(f"counted {found} errors, but each of the 16384 lines has one")
print("passed")
