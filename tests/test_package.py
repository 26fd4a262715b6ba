"""The package as a whole: its imports, and installing it."""

import ast
import graphlib
import os
import shutil
import subprocess
import sys

import pytest
from support import ROOT, run_python

import streamfit

# A package may import only itself and the packages before it.
PACKAGES = ["core", "regression", "forecasting", "analysis", "io", "monitoring", "cli"]
TOP_LEVEL_MODULES = ["pickle_migrations", "__main__"]


def get_layer_index(module):
    return [*PACKAGES, *TOP_LEVEL_MODULES].index(module.split(".")[1])


def list_imported_names(path):
    """Return the dotted names that the module at `path` imports, eagerly or lazily."""
    names = set()
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names.add(node.module)
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return names


def map_module_imports():
    """Map each module below `streamfit` to the names that it imports."""
    imports = {}
    for path in (ROOT / "streamfit").rglob("*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        imports[module] = list_imported_names(path)
    del imports["streamfit"]  # it only exports names, lazily
    return imports


def list_loaded_modules(code):
    """Return the modules that a new interpreter has loaded after it runs `code`."""
    process = run_python("-S", "-c", f"import sys; {code}; print(*sys.modules)")
    return set(process.stdout.split())


def test_source_imports_only_the_standard_library():
    allowed_packages = {"streamfit", *sys.stdlib_module_names}
    for module, names in map_module_imports().items():
        assert {name.split(".")[0] for name in names} <= allowed_packages, module


def test_packages_import_only_earlier_packages():
    imports = map_module_imports()
    for module, names in imports.items():
        for imported_module in names & imports.keys():
            assert get_layer_index(imported_module) <= get_layer_index(module), module


def test_imports_have_no_cycle():
    imports = map_module_imports()
    graph = {module: names & imports.keys() for module, names in imports.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == imports.keys()


@pytest.mark.parametrize("name", streamfit.__all__)
def test_public_name_resolves_and_has_a_docstring(name):
    member = getattr(streamfit, name)
    assert member.__name__ == name
    assert member.__doc__


def test_line_fit_loads_no_slow_module_and_no_later_package():
    loaded_modules = list_loaded_modules("from streamfit import LineFit")
    assert "streamfit.regression.line" in loaded_modules
    assert not {"json", "dataclasses", "fractions", "streamfit.forecasting"} & loaded_modules


@pytest.mark.skipif(
    not os.environ.get("STREAMFIT_INSTALL"),
    reason="set STREAMFIT_INSTALL=1: it needs a package index",
)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_package_installs_without_dependencies_and_fits_a_line(tmp_path, source):
    def run_command(*command):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return subprocess.check_output(command, cwd=tmp_path, text=True, env=environment)

    run_command("git", "clone", "--quiet", ROOT, "clone")
    target = f"git+{(tmp_path / 'clone').as_uri()}"
    if source == "wheel":
        run_command(sys.executable, "-m", "build", "--outdir", "dist", "clone")
        [target] = tmp_path.glob("dist/*.whl")
    run_command(sys.executable, "-m", "venv", "venv")
    bin_directory = tmp_path / "venv" / "bin"
    initial_packages = set(run_command(bin_directory / "pip", "list", "--format=freeze").split())
    run_command(bin_directory / "pip", "install", "--quiet", target)
    shutil.rmtree(tmp_path / "clone")
    assert set(
        run_command(bin_directory / "pip", "list", "--format=freeze").split()
    ) - initial_packages == {f"streamfit=={streamfit.__version__}"}
    assert list(tmp_path.glob("venv/lib/*/site-packages/streamfit/py.typed"))
    assert (
        run_command(
            bin_directory / "python",
            "-c",
            "import streamfit; print(streamfit.LineFit([(1, 2), (3, 3)]).slope)",
        )
        == "0.5\n"
    )
    assert "55 used" in run_command(
        bin_directory / "streamfit", "fit", ROOT / "examples" / "disk_usage.csv"
    )
