import inspect
import subprocess
import sys

import pytest

import cover_fast


def test_importing_the_layers_needs_only_torch():
    code = "import sys, torch.utils.flop_counter; had = {*sys.modules}; "
    code += "from cover_fast import CoveREncoder; print(*{*sys.modules} - had)"
    added = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    packages = {name.partition(".")[0] for name in added} - sys.stdlib_module_names
    assert packages - {"torch"} == {"cover_fast"}
    assert "torch._dynamo" not in added  # which takes a second


WITHOUT_TORCH = {
    "python": "cover_fast.Translator.load(fast=True).translate(['It costs 47 euros. Why?'])",
    "help": "main(['--help'])",
    "translate": "main(['translate', 'text', '--threads', '2', '--n-best', '2'])",
    "alignments": "main(['translate', 'text', '--alignments', '--coverage-penalty', '0.1'])",
    "score": "main(['score', 'text', 'text'])",
    "evaluate": "main(['evaluate', 'text', 'text', '--reference', 'text'])",
}


@pytest.mark.parametrize("use", WITHOUT_TORCH)
def test_using_a_model_needs_no_torch(tmp_path, use):
    (tmp_path / "text").write_text("Good night.\n")
    code = "import atexit, sys, cover_fast; from cover_fast.cli import main; "
    code += f"atexit.register(lambda: print(*sys.modules)); {WITHOUT_TORCH[use]}"
    output = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=tmp_path)
    modules = output.splitlines()[-1].split()
    assert "cover_fast" in modules
    assert "torch" not in modules
    assert "numpy" not in modules or use == "evaluate"


def test_attention_is_a_tensor_although_torch_comes_later():
    code = """
import sys, cover_fast
((best,),) = cover_fast.Translator.load().search(["Hello."], return_attention=True)
print("torch" in sys.modules, type(best.attention).__name__, best.attention is best.attention)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False Tensor True\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_engine_links_no_part_of_torch():
    code = "import cover_fast._engine; print(open('/proc/self/maps').read())"
    assert "libtorch" not in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_every_public_name_has_a_docstring_of_its_own():
    public = [getattr(cover_fast, name) for name in cover_fast.__all__ if name != "__version__"]
    public += [getattr(cover_fast.ops, name) for name in cover_fast.ops.__all__]
    for value in public:
        generated = inspect.isclass(value) and f"{value.__name__}("
        assert value.__doc__, value
        assert not (generated and value.__doc__.startswith(generated)), value
