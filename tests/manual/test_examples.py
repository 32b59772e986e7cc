"""Every C++ and Python block of the manual runs as it is written."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from pages import PAGES, examples
from ranks import torchrun
from skips import HAS_PYTHON_TORCHSCRIPT

LACKING = os.environ["ATTNOPS_MANUAL_LACKS"].split()
if not HAS_PYTHON_TORCHSCRIPT:
    LACKING += ["torch.jit.", "torch_geometric"]
# The folders that the manual has its reader download, with their families.
CHECKPOINTS = {
    "SmolLM2-135M-Instruct": "llama3",
    "t5-small": "t5",
    "all-MiniLM-L6-v2": "bert",
    "whisper-tiny": "whisper",
}
# The model that the manual loads by its name on the Hub. A folder of that name comes first.
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


def save_embedder_stand_in(folder):
    import transformers
    from tiny_models import tiny_config, tiny_model

    tiny_model(tiny_config("bert"), None).save_pretrained(folder)
    transformers.BertTokenizer().save_pretrained(folder)


def save_stand_in(folder, family):
    """A tiny model of the checkpoint's family, with random weights."""
    from checkpoints import CHATML, edit_json
    from families import save_family

    if family == "llama3":
        save_family(folder, family, special_tokens=["<|im_start|>", "<|im_end|>"])
        edit_json(folder / "config.json", max_position_embeddings=2000)
        (folder / "chat_template.jinja").write_text(CHATML)
    else:
        save_family(folder, family)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)[0]])
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks, left_out = examples(page, LACKING)
    code = "".join(block.code for block in blocks)
    for name, family in CHECKPOINTS.items():
        if f'"{name}"' in code:
            save_stand_in(tmp_path / name, family)
    if EMBEDDER in code:
        save_embedder_stand_in(tmp_path / EMBEDDER)
    runner = Path(__file__).with_name("run_page.py")
    words = [runner, page, str(len(blocks)), os.environ["ATTNOPS_MANUAL_PROGRAM"]]
    if "init_process_group" in code or "join_torchrun_group" in code:
        print(torchrun(2, *words))
    else:
        assert subprocess.call([sys.executable, "-u", *words], timeout=900) == 0
    if left_out:
        lacked = next(text for text in LACKING if text in left_out.code)
        pytest.skip(f"the blocks from {left_out.place} on did not run: this build lacks {lacked}")
