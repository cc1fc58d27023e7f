"""``python -m femhjb``"""

import sys

from femhjb.cli import main

if __name__ == "__main__":
    sys.exit(main())
