"""A mesh file gives its whole domain, or an InputError, and nothing is printed."""

import math
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import h5py
import meshio
import numpy as np
import pytest
import pyvista
import skfem

from femhjb.mesh.files import as_mesh, read_mesh, write_mesh
from femhjb.support.errors import InputError

WRITTEN = [".msh", ".vtu", ".vtk", ".xdmf", ".inp", ".mesh"]
SQUARE = np.array([[0.0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
HALVES = np.array([[0, 1, 2], [0, 2, 3]])

TEXTS = {
    "two groups.msh": """$MeshFormat\n2.2 0 8\n$EndMeshFormat
$Nodes\n4\n10 0 0 0\n7 1 0 0\n30 1 1 0\n4 0 1 0\n$EndNodes
$Elements\n6\n1 15 2 0 1 10\n2 1 2 3 1 10 7\n3 2 2 1 1 10 7 30\n4 2 2 2 1 10 7 30
5 2 4 1 1 1 2 10 30 4\n6 2 2 2 1 10 30 4\n$EndElements\n""",
    "some groups.msh": """$MeshFormat\n4.1 0 8\n$EndMeshFormat
$Entities\n0 0 2 0\n1 0 0 0 1 1 0 1 5 0\n2 0 0 0 1 1 0 0 0\n$EndEntities
$Nodes\n2 4 1 4\n2 1 0 3\n1\n2\n3\n0 0 0\n1 0 0\n1 1 0\n2 2 1 1\n4\n0 1 0 0.5 0.5\n$EndNodes
$Elements\n2 2 1 2\n2 1 2 1\n1 1 2 3\n2 2 2 1\n2 1 3 4\n$EndElements\n""",
    "ridges.mesh": """MeshVersionFormatted 1\n# a square\nDimension\n2\nVertices 4
0 0 1\n1 0 1\n1 1 1\n0 1 1\nEdges\n1\n1 2 0\nRidges\n1\n1\nQuadrilaterals\n1\n1 2 3 4 0\nEnd\n""",
    "instances.inp": """*Heading\n*Part, name=Half\n*Node\n1, 0., 0.\n** a comment\n2, 1., 0.\n3, 1., 1.
*Element, type=DC2D3\n1, 1, 2, 3\n*End Part
*Part, name=Unused\n*Node\n1, 5., 0.\n2, 6., 0.\n3, 6., 1.\n*Element, type=CPE3\n1, 1, 2, 3\n*End Part
*Assembly, name=A\n*Instance, name=One, part=Half\n*End Instance
*Instance, name=Two, part=Half\n1., 1., 0.\n1., 1., 0., 1., 1., 1., 180.\n*End Instance
*Node\n1, 9., 9., 0.\n*End Assembly\n*Node Output\nU\n""",
}
TEXTS["version 4.2.msh"] = TEXTS["some groups.msh"].replace("4.1", "4.2") + "$Periodic\n0\n$EndPeriodic\n"
TEXTS["no end.mesh"] = TEXTS["ridges.mesh"].removesuffix("\nEnd\n")
TEXTS["mixed.xmf"] = """<Xdmf><Domain><Grid><Geometry Type="XY">
<DataItem Dimensions="4 2">0 0 1 0 1 1 0 1</DataItem></Geometry><Topology Type="Mixed">
<DataItem Dimensions="21">1 1 0  1 2 1 2  2 3 0 1 2  4 0 1 2  3 3 0 2 3</DataItem>
</Topology></Grid></Domain></Xdmf>"""
BY_HAND = """*Heading\n  *Node,\n  nset=all\n1\n2, 1.\n\n  ** a comment\n3, 1.D0, 10.d-1, 0., 0., 0., 1.
4, , 1.,\n*Element,\n type=CPS3,\n elset=a\n1, 1, 2, 3
*Elset, elset=b\n1\n\t*Element, type=CPS3,\n2, 1, 3, 4"""
DOLFINX = """<Xdmf Version="3.0" xmlns:xi="https://www.w3.org/2001/XInclude"><Domain>
<Grid Name="mesh" GridType="Uniform">
<Topology TopologyType="triangle" NumberOfElements="2">
<DataItem Dimensions="2 3" NumberType="Int" Format="HDF">data.h5:/cells</DataItem></Topology>
<Geometry GeometryType="XY"><DataItem Dimensions="4 2" Format="HDF">data.h5:/points</DataItem></Geometry>
</Grid>
<Grid Name="tags"><xi:include xpointer="xpointer(/Xdmf/Domain/Grid/Geometry)"/>
<Topology TopologyType="PolyLine"><DataItem Dimensions="1 2">0 1</DataItem></Topology></Grid>
<Grid GridType="Collection" CollectionType="Temporal"><Grid Name="u"><Time Value="0"/></Grid></Grid>
</Domain></Xdmf>"""


@pytest.fixture(autouse=True)
def silence(capfd):
    yield
    assert capfd.readouterr() == ("", "")


def measure(mesh):
    edges = (mesh.p[:, mesh.t[1:]] - mesh.p[:, mesh.t[:1]]).T
    return np.abs(np.linalg.det(edges)).sum() / math.factorial(len(mesh.p))


def assert_never_a_part(path, cuts=10**6, start=0):
    content, whole = path.read_bytes(), measure(read_mesh(path))
    for size in range(len(content) - 1, start - 1, -1 - len(content) // cuts):
        path.write_bytes(content[:size])
        try:
            mesh = read_mesh(path)
        except InputError:
            continue
        assert measure(mesh) == pytest.approx(whole), size


@pytest.mark.parametrize("suffix", WRITTEN)
@pytest.mark.parametrize("kind", [skfem.MeshLine, skfem.MeshTri, skfem.MeshTet])
def test_what_is_written_reads_back_exactly(tmp_path, kind, suffix):
    mesh = kind().refined(2)
    mesh = as_mesh(type(mesh)(np.exp(mesh.p), mesh.t))
    path = tmp_path / "süd 网格" / f"a b{suffix.upper()}"
    write_mesh(mesh, path)
    back = read_mesh(path)
    assert type(back) is type(mesh)
    assert np.array_equal(back.p, mesh.p) and np.array_equal(back.t, mesh.t)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("kind", [skfem.MeshLine, skfem.MeshTri, skfem.MeshTet])
def test_xdmf_is_written_without_h5py_and_meshio_reads_it(tmp_path, monkeypatch, kind):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "h5py", None)
        path = write_mesh(kind(), tmp_path / "cube.xdmf")
    found, dim = meshio.xdmf.read(path), kind().dim()
    assert measure(kind(found.points[:, :dim].T, found.cells[0].data.T)) == pytest.approx(1)


def test_other_formats_are_refused_with_those_that_work(tmp_path):
    for path in (tmp_path / "mesh.stl", None):
        with pytest.raises(InputError, match=r"\.msh, \.vtu"):
            write_mesh(skfem.MeshTri(), path)
    (tmp_path / "mesh.stl").touch()
    for source, cause in [(tmp_path / "mesh.stl", "format"), (tmp_path / "no.msh", "no mesh"), (3, "not 3")]:
        with pytest.raises(InputError, match=cause):
            as_mesh(source)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("name", TEXTS)
def test_the_unit_square_in_each_dialect(tmp_path, name, newline):
    (tmp_path / name).write_text(TEXTS[name], encoding="utf-8-sig", newline=newline)
    mesh = read_mesh(tmp_path / name)
    assert (mesh.nvertices, mesh.nelements, measure(mesh)) == (4, 2, pytest.approx(1))
    assert (mesh.p.min(), mesh.p.max()) == pytest.approx((0, 1))


@pytest.mark.parametrize("name", TEXTS)
def test_a_text_cut_anywhere_is_never_a_part_of_the_mesh(tmp_path, name):
    (tmp_path / name).write_text(TEXTS[name])
    # An Abaqus file that ends after its first part is the whole file of that part.
    assert_never_a_part(tmp_path / name, start=max(0, TEXTS[name].find("name=Unused")))


@pytest.mark.parametrize("suffix", [suffix for suffix in WRITTEN if suffix != ".inp"])
def test_a_written_file_cut_short_is_never_a_part_of_the_mesh(tmp_path, suffix):
    write_mesh(skfem.MeshTet(), tmp_path / f"cube{suffix}")
    assert_never_a_part(tmp_path / f"cube{suffix}", cuts=6 if "vt" in suffix else 300)


@pytest.mark.parametrize("version", ["gmsh22", "gmsh"])
def test_binary_gmsh(tmp_path, version):
    tags = {"gmsh:physical": [[1, 1]], "gmsh:geometrical": [[1, 1]]}
    meshio.Mesh(SQUARE, {"triangle": HALVES}, cell_data=tags).write(tmp_path / "a.msh", version, binary=True)
    assert measure(read_mesh(tmp_path / "a.msh")) == 1
    assert_never_a_part(tmp_path / "a.msh")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("DC2D3", "U1", "U1"), ("1, 1, 2, 3", "1, 1, 2, 4", "node 4"), ("*Node Output", "*Elgen", "Elgen")],
)
def test_abaqus_input_that_cannot_be_followed_is_named(tmp_path, old, new, cause):
    (tmp_path / "a.inp").write_text(TEXTS["instances.inp"].replace(old, new))
    with pytest.raises(InputError, match=cause):
        read_mesh(tmp_path / "a.inp")


def test_medit_faces_without_their_solids_are_refused(tmp_path):
    (tmp_path / "a.mesh").write_text(TEXTS["ridges.mesh"].replace("End", "Tetrahedra 1\n1 2 3 4 0\nEnd"))
    with pytest.raises(InputError, match="quadrilateral faces"):
        read_mesh(tmp_path / "a.mesh")


def test_dolfinx_mesh_with_tags_and_a_function(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "data.h5", "w") as file:
        file["points"], file["cells"] = SQUARE[:, :2], HALVES
    (tmp_path / "a.xdmf").write_text(DOLFINX)
    assert measure(read_mesh(tmp_path / "a.xdmf")) == 1
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match=r"femhjb\[xdmf\]"):
        read_mesh(tmp_path / "a.xdmf")


@pytest.mark.parametrize("name", ["voxels.vti", "voxels.vtu", "voxels.vtk", "polygon.vtp"])
def test_paraview_data_sets(tmp_path, name):
    if name == "polygon.vtp":
        data, size = pyvista.Polygon(n_sides=6), 1.5 * math.sqrt(3)
    else:
        data, size = pyvista.ImageData(dimensions=(3, 3, 2)), 4
    (data.cast_to_unstructured_grid() if name[-1] in "uk" else data).save(tmp_path / name)
    assert measure(read_mesh(tmp_path / name)) == pytest.approx(size)


def test_a_file_that_vtk_cannot_walk_is_refused(tmp_path):
    head = "# vtk DataFile Version 4.2\nsquare\nASCII\nDATASET UNSTRUCTURED_GRID\n"
    (tmp_path / "a.vtk").write_text(head + "POINTS 3 double\n0 0 0 1 0 0 0 1 0\nCELLS 1 4\n3 0 1 2\n")
    with pytest.raises(InputError, match=r"a\.vtk"):
        read_mesh(tmp_path / "a.vtk")


def test_every_piece_of_a_vtu_file_is_read(tmp_path):
    def array(name, kind, values, width=1):
        text = " ".join(map(str, np.ravel(values)))
        tag = f'DataArray Name="{name}" type="{kind}" NumberOfComponents="{width}" format="ascii"'
        return f"<{tag}>{text}</DataArray>"

    cells = (
        array("connectivity", "Int64", [0, 1, 2]) + array("offsets", "Int64", 3) + array("types", "UInt8", 5)
    )
    pieces = "".join(
        f'<Piece NumberOfPoints="3" NumberOfCells="1"><Points>{array("p", "Float64", SQUARE[half], 3)}'
        f"</Points><Cells>{cells}</Cells></Piece>"
        for half in HALVES
    )
    text = f'<VTKFile type="UnstructuredGrid"><UnstructuredGrid>{pieces}</UnstructuredGrid></VTKFile>'
    (tmp_path / "a.vtu").write_text(text)
    mesh = read_mesh(tmp_path / "a.vtu")
    assert (mesh.nvertices, measure(mesh)) == (4, 1)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_abaqus_input_as_people_type_it(tmp_path, newline):
    (tmp_path / "a.inp").write_text(BY_HAND, newline=newline)
    mesh = read_mesh(tmp_path / "a.inp")
    assert np.array_equal(mesh.p.T, SQUARE[:, :2]) and measure(mesh) == 1


@pytest.mark.parametrize("suffix", [".inp", ".mesh"])
def test_centres_of_holes_are_not_taken_for_lost_cells(tmp_path, suffix):
    ticks = np.arange(10.0)
    mesh = skfem.MeshTri.init_tensor(ticks, ticks)
    squares = np.floor(mesh.p[:, mesh.t].mean(axis=1))
    holes = (squares % 2 == 1).all(axis=0)
    points = np.hstack([mesh.p, np.unique(squares[:, holes], axis=1) + 0.5])
    path = tmp_path / f"a{suffix}"
    meshio.Mesh(points.T, {"triangle": mesh.t.T[~holes]}).write(path)
    path.write_text(path.read_text().replace("End", "").rstrip())
    assert measure(read_mesh(path)) == pytest.approx(81 - 16)


@pytest.mark.parametrize("mesh", [skfem.MeshTri().refined(4), skfem.MeshTet().refined(3)])
def test_abaqus_input_that_lost_scattered_cells_is_refused(tmp_path, mesh):
    kept = np.random.default_rng(0).permutation(mesh.t.T)[: -mesh.nelements // 10]
    meshio.Mesh(mesh.p.T, {("triangle", "tetra")[mesh.dim() - 2]: kept}).write(tmp_path / "a.inp")
    with pytest.raises(InputError, match="stop among its elements"):
        read_mesh(tmp_path / "a.inp")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.msh", TEXTS["version 4.2.msh"].replace("c\n0", "c\n1\n0 2 1\n0\n1\n2 1"), "periodic"),
        ("a.msh", TEXTS["two groups.msh"] + "$Periodic\n1\n0 2 1\n1\n7 10\n$EndPeriodic\n", "periodic"),
        ("a.msh", "$MeshFormat\n2.2 0 8\n$Nodes\n0\n$EndNodes\n$Elements\n0\n$EndElements", "no nodes"),
        (
            "a.msh",
            "$MeshFormat\n4.1 0 8\n$Nodes\n0 0 0 0\n$EndNodes\n$Elements\n0 0 0 0\n$EndElements",
            "no nodes",
        ),
        ("a.inp", "*Element, type=CPS3\n1, 1, 2, 3\n", "no nodes"),
        ("a.inp", BY_HAND[:-3], "CPS3 is incomplete|2 nodes"),
        ("a.mesh", TEXTS["no end.mesh"].replace("0 1 1", "0 1,0 1"), "'1,0'"),
        ("a.mesh", TEXTS["no end.mesh"][:-2], "as many quadrilaterals"),
        ("a.xmf", TEXTS["mixed.xmf"].replace("3 3 0", "3 5 0"), "type 3"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_mesh(tmp_path / name)


def test_a_periodic_scikit_fem_mesh_is_refused():
    ticks = np.linspace(0, 1, 5)
    with pytest.raises(InputError, match="Periodic"):
        as_mesh(skfem.MeshTri1DG.init_tensor(ticks, ticks, periodic=[0]))


def test_reading_in_threads_leaves_the_warning_filters_alone(tmp_path):
    path = write_mesh(skfem.MeshTri().refined(4), tmp_path / "a.msh")
    before = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: read_mesh(path) and warnings.filters == before, range(20)))
