"""Reproduce every published figure. Use an idle machine.

    python benchmarks/run_all.py                        # compare.py, calls.py and trial.py
    python benchmarks/run_all.py compare calls --large --docs

The exit status is 1 if any of them fails.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from report import machine

SCRIPTS = ("compare", "calls", "trial")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scripts", nargs="*", default=SCRIPTS, help=f"some of {', '.join(SCRIPTS)}")
    parser.add_argument("--large", action="store_true", help="add the solves with millions of unknowns")
    parser.add_argument("--docs", action="store_true", help="write the plot to docs/images, not results")
    options = parser.parse_args()
    if unknown := set(options.scripts) - set(SCRIPTS):
        parser.error(f"{sorted(unknown)} are not among {', '.join(SCRIPTS)}")
    flags = {"compare": ["--docs"] * options.docs, "calls": ["--large"] * options.large, "trial": []}
    print(machine())
    failed = False
    for name in options.scripts:
        print(f"\n## {name}.py\n", flush=True)
        command = [sys.executable, str(Path(__file__).with_name(f"{name}.py")), *flags[name]]
        failed |= subprocess.run(command).returncode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
