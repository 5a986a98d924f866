import inspect
import subprocess
import sys

import cover_fast


def test_importing_the_layers_needs_only_torch():
    code = "import sys, torch; had = {*sys.modules}; from cover_fast import CoveREncoder; "
    code += "print(*{*sys.modules} - had)"
    added = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    packages = {name.partition(".")[0] for name in added} - sys.stdlib_module_names
    assert packages - {"torch"} == {"cover_fast"}
    assert "torch._dynamo" not in added  # which takes a second


def test_every_public_name_has_a_docstring_of_its_own():
    public = [getattr(cover_fast, name) for name in cover_fast.__all__ if name != "__version__"]
    public += [getattr(cover_fast.ops, name) for name in cover_fast.ops.__all__]
    for value in public:
        generated = inspect.isclass(value) and f"{value.__name__}("
        assert value.__doc__, value
        assert not (generated and value.__doc__.startswith(generated)), value
