"""What saving refuses, and that it then leaves every file as it was."""

import json
import resource
import signal
import subprocess

import pytest
import torch
from families import LOGITS, assert_close, job_of, load_stock, run_steps, save_family, stock_logits
from programs import command


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    return save_family(tmp_path_factory.mktemp("t5"), "t5")


def save(path, overwrite=False):
    return {"do": "save", "path": path, "overwrite": overwrite}


def add(name, number):
    return {"do": "add", "path": name, "number": str(number)}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_a_folder_is_replaced_only_on_request_and_only_if_it_holds_a_model(t5, tmp_path):
    target = tmp_path / "saved"
    target.mkdir(mode=0o700)
    assert run_steps(t5, save(f"{target}/")) == [None]
    (target / "model.safetensors").chmod(0o600)
    (target / "notes.txt").write_text("mine")
    (tmp_path / "file").write_text("mine")
    before = contents(tmp_path)
    attempts = (
        save(target),
        save(target, True),
        save(tmp_path / "file", True),
        save(tmp_path / "a/b"),
    )
    errors = [result["error"] for result in run_steps(t5, *attempts, save(""))]
    assert "must be new or empty" in errors[0]
    assert "must hold only files that saving writes, got notes.txt" in errors[1]
    assert "must be a folder, got a file" in errors[2]
    assert "must be in a folder that exists" in errors[3]
    assert "must have a name" in errors[4]
    assert contents(tmp_path) == before

    (target / "notes.txt").unlink()
    (tmp_path / "link").symlink_to(target)
    steps = add("decoder.norm.weight", 1), LOGITS, save(tmp_path / "link", True)
    _, logits, _ = run_steps(target, *steps, for_inference=True)
    assert_close(stock_logits(load_stock(target, "t5"), target), logits)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["file", "link", "saved"]
    assert target.stat().st_mode & 0o777 == 0o700
    assert (target / "model.safetensors").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_save_that_stops_midway_leaves_the_old_model(t5, tmp_path, is_killed):
    run_steps(t5, save(tmp_path / "saved"))
    before = contents(tmp_path / "saved")

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    job = job_of(t5, [add("decoder.norm.weight", 1), save(tmp_path / "saved", True)], {})
    result = subprocess.run(
        command("attnops_run_model"),
        input=job,
        capture_output=True,
        text=True,
        preexec_fn=limit_files,
        check=False,
    )
    assert contents(tmp_path / "saved") == before
    if is_killed:
        assert result.returncode == -signal.SIGXFSZ
    else:
        assert f"cannot write {tmp_path}/saved/model.safetensors" in result.stdout
        assert [path.name for path in tmp_path.iterdir()] == ["saved"]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("t5", add("encoder.norm.weight", "nan"), "encoder.final_layer_norm.weight must be finite"),
        (
            "t5",
            {"do": "set_window", "path": "encoder.layers.1.self_attn"},
            "encoder.layers.1.self_attn must keep the options",
        ),
        ("qwen2", add("stack.layers.0.linear2.bias", 1), "linear2.bias must stay 0"),
    ],
)
def test_a_network_that_its_settings_no_longer_describe_is_refused(name, change, message, tmp_path):
    _, refusal = run_steps(save_family(tmp_path / "model", name), change, save(tmp_path / "saved"))
    assert message in refusal["error"]
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_t5_with_a_table_for_each_layer_opens_but_is_not_saved(t5, tmp_path):
    old = tmp_path / "old.pt"
    steps = {"do": "store_own_tables", "path": old}, LOGITS, {"do": "load", "path": old}, LOGITS
    _, before, _, after, refusal = run_steps(t5, *steps, save(tmp_path / "saved"))
    assert (after - before).abs().max() > 0.01
    assert "layers.1.self_attn.relative_bias must equal" in refusal["error"]


def test_a_model_is_saved_in_its_network_s_dtype(tmp_path):
    folder = save_family(tmp_path / "model", "llama3")
    load_stock(folder, "llama3").bfloat16().save_pretrained(folder)
    logits, *_ = run_steps(
        folder, LOGITS, save(tmp_path / "a"), {"do": "to_half"}, save(tmp_path / "b")
    )
    assert_close(stock_logits(load_stock(tmp_path / "a", "llama3"), folder), logits)
    assert json.loads((tmp_path / "b/config.json").read_text())["dtype"] == "float16"
    assert load_stock(tmp_path / "b", "llama3").dtype == torch.float16
