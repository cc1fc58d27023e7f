"""One solve in a process of its own, so that the peak memory is that solve's. It prints one JSON object.

    python benchmarks/footprint.py LANDSCAPE '{"exploration": 0.1}' '{"tol": 1e-6}'
    python benchmarks/footprint.py LANDSCAPE '{"exploration": 0.1}' '{"unknowns": 20000}'

With `tol` it runs to the TV distance. With `unknowns` it finds v on a fixed mesh of about that size.
"""

import json
import re
import sys
import time
from pathlib import Path

import femhjb

RADIUS = 3.0
DEGREES = {2: 7, 3: 5}  # the defaults


def peak_bytes() -> int:
    """Linux only. `getrusage` would start from the peak of the parent process."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text("utf-8"))[0])


def main(landscape: str, arguments: dict, goal: dict) -> None:
    problem = femhjb.TemperatureControl(landscape, **arguments)
    if "unknowns" in goal:
        degree = DEGREES[problem.dim]
        layers = round((goal["unknowns"] ** (1 / problem.dim) - 1) / (2 * degree))
        mesh = femhjb.ball(problem.dim, RADIUS, RADIUS / layers)
        options = {"mesh": mesh, "degree": degree, "adapt": False, "max_unknowns": 2 * goal["unknowns"]}
        femhjb.solve(problem, **options | {"mesh": femhjb.ball(problem.dim, 1, 1)})  # warms the process
    else:
        options = goal
    start = time.perf_counter()
    solution = femhjb.solve(problem, progress=False, **options)
    if "tol" in goal:
        solution.stationary_density().nearest_gibbs()
    seconds = time.perf_counter() - start
    print(json.dumps({"seconds": seconds, "bytes": peak_bytes(), "unknowns": solution.unknowns}))


if __name__ == "__main__":
    main(sys.argv[1], *map(json.loads, sys.argv[2:]))
