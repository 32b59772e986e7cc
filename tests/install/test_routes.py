"""Installs the build by CMake and by pip outside the checkout, and uses it from there."""

import importlib.metadata
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
import torch
from other_builds import BUILD, ROOT, run
from skips import HAS_EXPORT, HAS_PYTHON_TORCHSCRIPT

import attnops


def configure(folder, *definitions, succeeds=True):
    source = shutil.copytree(Path(__file__).parent / "consumer", folder / "consumer")
    return run("cmake", "-S", source, "-B", folder, "-GNinja", *definitions, succeeds=succeeds)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after it is installed."""
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "second")


def test_find_package(prefix, tmp_path):
    configure(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--as-needed")
    run("cmake", "--build", tmp_path)
    assert run(tmp_path / "call_api").startswith("3\n1\nattnops::attention: dropout_p must")
    archive = ROOT / "tests/releases/0.1.0/stored/layer.script.pt"
    assert run(tmp_path / "load_only", archive) == "[2, 5, 8]\n"
    libraries = run("ldd", tmp_path / "load_only")
    assert f"libattnops.so.{attnops.__version__} => {prefix}/" in libraries
    assert not re.search(r"^\s*lib\S*python", libraries, re.MULTILINE)


def test_the_guide_s_project_fine_tunes_saves_and_exports_a_t5(prefix, tmp_path):
    """With ATTNOPS_PRETRAINED=1 that is t5-small, and else a tiny one with random weights."""
    if not HAS_EXPORT or not list(prefix.glob("lib*/libattnops_models.so")):
        pytest.skip("needs attnops::models and TorchScript export")
    import transformers
    from families import save_family

    page = (ROOT / "docs/guide/fine-tuning.md").read_text("utf-8")
    for language, name in [("cmake", "CMakeLists.txt"), ("cpp", "main.cpp")]:
        (tmp_path / name).write_text(re.search(f"```{language}\n(.*?)```", page, re.DOTALL)[1])
    if is_real := os.environ.get("ATTNOPS_PRETRAINED"):
        from pretrained_cases import T5, folder_of

        (tmp_path / "t5-small").symlink_to(folder_of(T5))
    else:
        save_family(tmp_path / "t5-small", "t5")
    run("cmake", "-B", "build", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    said = run(tmp_path / "build/tune", cwd=tmp_path, errors="replace").splitlines()

    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "t5-tuned")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "t5-tuned")
    source = tokenizer("opposite: hot", return_tensors="pt")
    found = model.generate(**source)
    assert not is_real or said[-1] == tokenizer.decode(found[0], skip_special_tokens=True) == "cold"
    if HAS_PYTHON_TORCHSCRIPT:
        logits = torch.jit.load(tmp_path / "t5-tuned.pt")(source.input_ids, found)
        expected = model(**source, decoder_input_ids=found).logits
        torch.testing.assert_close(logits, expected, atol=1e-3, rtol=1e-3)
    (core,) = prefix.glob("lib*/libattnops.so")
    assert not re.search("sentencepiece|onig|utf8proc", run("ldd", core))


def test_a_component_that_does_not_exist_is_named(prefix, tmp_path):
    message = configure(
        tmp_path,
        f"-DCMAKE_PREFIX_PATH={prefix}",
        "-DWANTED_VERSION=COMPONENTS;modles",
        succeeds=False,
    )
    assert "only component is models, got modles" in " ".join(message.split())


def test_a_version_that_is_asked_for_must_have_the_same_minor_number(prefix, tmp_path):
    same = ".".join(attnops.__version__.split(".")[:2])
    configure(tmp_path / "same", f"-DCMAKE_PREFIX_PATH={prefix}", f"-DWANTED_VERSION={same}")
    message = configure(
        tmp_path / "older", f"-DCMAKE_PREFIX_PATH={prefix}", "-DWANTED_VERSION=0.1", succeeds=False
    )
    assert 'compatible with requested version "0.1"' in " ".join(message.split())


def test_find_package_refuses_another_libtorch(prefix, tmp_path):
    other = tmp_path / "libtorch"
    (other / "lib").mkdir(parents=True)
    (other / "lib/libtorch_cpu.so").touch()
    (other / "share/cmake/Torch").mkdir(parents=True)
    (other / "share/cmake/Torch/TorchConfigVersion.cmake").write_text("set(PACKAGE_VERSION 9.0.0)")
    message = configure(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix};{other}", succeeds=False)
    assert re.search(r"compiled against LibTorch 2\..* is 9\.0\.0", " ".join(message.split()))


def test_only_the_public_api_is_exported(prefix):
    libraries = list(prefix.glob("lib*/libattnops*.so"))
    names = run("nm", "-DC", "--defined-only", "--format=just-symbols", *libraries).splitlines()
    names = [name for name in names if name and not name.endswith(".so:")]
    public = re.compile(
        r"([\w -]+ (for|to) )?attnops::"
        r"(distributed::|flex::(Value::)?|Activated::|optim::(AdamW::)?|(nn|models)::([A-Z]\w*::)?)?[^:(]+(\[.*\])?(\(|$)"
    )
    # The modules' base classes and skip_init are templates, which a user's program instantiates.
    bases = re.compile(
        r"([\w -]+ for )?attnops::nn::detail::"
        r"(OwnsParts|HoldsPackedWeights(::unpack\w*)?|save_module|load_module|prepare_to_clone"
        r"|copy_assigned_members|run_without_random_fills)(\(|$)"
    )
    assert [name for name in names if not public.match(name) and not bases.match(name)] == []
    assert "attnops::build_info[abi:cxx11]()" in names


def test_the_torchscript_compiler_can_be_left_out(tmp_path):
    """Shown on the objects of this build, so that the library is not compiled again."""
    torch_prefix = f"-DCMAKE_PREFIX_PATH={torch.utils.cmake_prefix_path}"
    options = "-DATTNOPS_CUDA=OFF", "-DATTNOPS_TORCHSCRIPT=OFF"
    run("cmake", "-S", ROOT, "-B", tmp_path, "-GNinja", torch_prefix, *options)
    commands = run("ninja", "-C", tmp_path, "-t", "commands", "attnops").splitlines()
    (link,) = (command for command in commands if " -shared " in command)
    kept = [BUILD / word for word in link.split() if word.endswith(".o")]
    assert len(kept) > 20

    def uses_compiler(objects):
        needed = run("nm", "-C", "--undefined-only", *objects)
        return bool(re.search(r"torch::jit::(\w+::define|\w*Resolver|SugaredValue)", needed))

    assert not uses_compiler(kept)
    assert not HAS_EXPORT or uses_compiler((BUILD / "torchscript").rglob("*.o"))


def test_as_a_subproject_it_configures_and_passes_on_its_settings(tmp_path):
    """The library is not compiled again. FetchContent calls add_subdirectory."""
    torch_prefix = f"-DCMAKE_PREFIX_PATH={torch.utils.cmake_prefix_path}"
    configure(tmp_path, f"-DATTNOPS_SOURCE={ROOT}", torch_prefix, "-DATTNOPS_CUDA=OFF")
    commands = run("ninja", "-C", tmp_path, "-t", "commands", "call_api").splitlines()
    (compile_command,) = (command for command in commands if command.endswith("call_api.cpp"))
    run(compile_command, shell=True, cwd=tmp_path)
    assert "--no-as-needed" in commands[-1]
    # The outer project has no build type, and unoptimised kernels would be far slower than native.
    kernels = [command for command in commands if command.endswith("packed_products.cpp")]
    assert kernels
    assert all(" -O3 " in command for command in kernels)


def test_wheel(tmp_path):
    (wheel,) = BUILD.glob("wheel/attnops-*-py3-none-*.whl")
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, wheel)
    program = (
        "import attnops, torch; z = torch.zeros(4, 1); print(torch.ops.loaded_libraries,"
        "attnops.attention(z, z, torch.arange(4.0).view(4, 1), is_causal=True).sum().item())"
    )
    assert run(sys.executable, "-c", program, cwd=tmp_path).endswith(
        f"{{'{tmp_path}/attnops/libattnops.so'}} 3.0\n"
    )
    assert (tmp_path / "attnops/py.typed").exists()
    (installed,) = importlib.metadata.distributions(path=[str(tmp_path)])
    assert installed.requires == [f"torch=={torch.__version__.partition('+')[0]}"]


def test_an_editable_install_runs_the_checkout_s_sources(tmp_path):
    (packages,) = BUILD.glob("editable/lib/*/site-packages")
    program = (
        f"import site; site.addsitedir({str(packages)!r}); import attnops, torch;"
        "print(attnops.__file__, *torch.ops.loaded_libraries, attnops.build_info().split()[0])"
    )
    assert run(sys.executable, "-c", program, cwd=tmp_path).endswith(
        f"{ROOT}/python/attnops/__init__.py {packages}/attnops/libattnops.so attnops\n"
    )
