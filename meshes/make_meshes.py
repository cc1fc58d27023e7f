"""Write the ready meshes of this folder: ``python meshes/make_meshes.py [FOLDER]``."""

import sys
from pathlib import Path

import femhjb

#: The dimension, the radius and the cell size of each ball.
MESHES = {"interval.msh": (1, 3.0, 0.25), "disc.msh": (2, 3.0, 0.5), "ball.msh": (3, 3.0, 1.0)}

if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    for name, shape in MESHES.items():
        femhjb.write_mesh(femhjb.ball(*shape), folder / name)
        print(folder / name)
