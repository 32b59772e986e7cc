"""What `import attnops` and `python -m attnops` do, installed rightly and wrongly."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import attnops


def python(*arguments, folder):
    return subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True, check=False
    )


@pytest.fixture
def copy(tmp_path):
    """A copy of the package, which a Python that runs in tmp_path imports."""
    return shutil.copytree(Path(attnops.__file__).parent, tmp_path / "attnops")


def import_error(package):
    message = python("-c", "import attnops", folder=package.parent).stderr
    assert "pip install --no-build-isolation" in message
    return message.rpartition("ImportError: ")[2]


def test_another_pytorch_release_is_refused(copy):
    (copy / "torch_version.txt").write_text("2.9.0")
    assert f"PyTorch 2.9.0, but this is PyTorch {torch.__version__}" in import_error(copy)


def test_a_library_that_does_not_load_is_explained(copy):
    library = copy / "libattnops.so"
    library.write_bytes(library.read_bytes().replace(b"libc10.so\0", b"libc99.so\0"))
    assert re.search(r"another build of PyTorch.*libc99\.so", import_error(copy))


def test_the_bare_sources_are_explained(copy):
    (copy / "libattnops.so").unlink()
    assert "sources, but no library" in import_error(copy)


def test_a_library_that_is_loaded_already_is_kept(copy):
    program = (
        f"import torch; torch.ops.load_library({str(Path(attnops.__file__).parent)!r}"
        " + '/libattnops.so'); import attnops; print(attnops.build_info())"
    )
    assert python("-c", program, folder=copy.parent).stdout.strip() == attnops.build_info().strip()


def test_main_prints_the_build_and_a_comparison(tmp_path):
    report = python("-m", "attnops", folder=tmp_path).stdout
    assert report.startswith(f"attnops {attnops.__version__}\n")
    assert "Baseline: native as it is installed" in report
    is_amd = "AuthenticAMD" in Path("/proc/cpuinfo").read_text()
    assert ("inflates these ratios" in report) == (is_amd and torch.backends.mkl.is_available())
    rows = re.findall(r"^\w+ +(?:forward|train) +(\S+) +(\S+) +(\S+)$", report, re.MULTILINE)
    assert len(rows) == 8
    for ours, native, ratio in rows:
        assert float(ratio) == pytest.approx(float(native) / float(ours), rel=0.1, abs=0.01)
