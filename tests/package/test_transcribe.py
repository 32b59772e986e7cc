"""The transcribe example, on a tiny Whisper with random weights and windows of 2 seconds."""

import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import soundfile
import torch
import transformers
from checkpoints import edit_json, randomised, train_tokenizer
from programs import fail, run, succeed

SPECIAL = ["endoftext", "startoftranscript", "en", "de", "transcribe", "nospeech", "notimestamps"]
END, START, ENGLISH, GERMAN, TRANSCRIBE, NO_SPEECH, NO_TIMES = range(400, 407)
RATE = 16000


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    train_tokenizer(folder, [f"<|{name}|>" for name in SPECIAL])
    torch.manual_seed(0)
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 40}
    tokens = {
        "pad_token_id": END,
        "bos_token_id": END,
        "eos_token_id": END,
        "decoder_start_token_id": START,
    }
    config = transformers.WhisperConfig(
        **{
            f"{stack}_{name}": size
            for stack in ("encoder", "decoder")
            for name, size in sizes.items()
        },
        **tokens,
        vocab_size=NO_TIMES + 1,
        d_model=24,
        num_mel_bins=20,
        max_source_positions=100,
        max_target_positions=20,
    )
    model = randomised(transformers.WhisperForConditionalGeneration(config))
    # Or its last token would decide its next one, whatever it hears.
    with torch.no_grad():
        for layer in model.model.decoder.layers:
            layer.encoder_attn.out_proj.weight *= 3
        model.model.decoder.embed_positions.weight *= 8
    model.generation_config = transformers.GenerationConfig(
        **tokens,
        max_length=20,
        is_multilingual=True,
        lang_to_id={"<|en|>": ENGLISH, "<|de|>": GERMAN},
        task_to_id={"transcribe": TRANSCRIBE},
        no_timestamps_token_id=NO_TIMES,
        suppress_tokens=[*range(0, 400, 3), *range(START, NO_TIMES + 1)],
        begin_suppress_tokens=[*range(1, 400, 3), END],
    )
    model.save_pretrained(folder)
    transformers.WhisperFeatureExtractor(feature_size=20, chunk_length=2).save_pretrained(folder)
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "whisper")


def chirp(seconds, pitch, rate=RATE):
    time = np.arange(round(seconds * rate)) / rate
    return 0.3 * np.sin(np.pi * time / seconds) * np.sin(2 * np.pi * pitch * time * (1 + time))


def write(path, samples, rate=RATE):
    soundfile.write(path, samples, rate, subtype="FLOAT" if path.suffix == ".wav" else None)
    return path


def tokens_of(folder, *arguments):
    output = succeed("transcribe", "--model", folder, "--beam", 1, "--tokens", *arguments)
    return [list(map(int, line.split())) for line in output.splitlines()]


@pytest.mark.parametrize("language", ["de", None])
def test_greedy_tokens_are_those_of_transformers(folder, tmp_path, language):
    """So the audio is padded, and not its spectrogram, and both lists of tokens are suppressed."""
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(folder)
    clips = [chirp(0.3, 300), chirp(1.1, 900), chirp(2, 150), chirp(0.7, 2500)]
    expected = []
    for clip in clips:
        features = extractor(clip, sampling_rate=RATE, return_tensors="pt")
        expected.append(
            model.generate(**features, language=language, task="transcribe")[0].tolist()
        )
    assert len(set(map(tuple, expected))) > 2
    files = [write(tmp_path / f"{n}.wav", clip) for n, clip in enumerate(clips)]
    flags = ["--language", language] if language else []
    assert tokens_of(folder, *flags, "--batch-size", 3, *files) == expected
    edit_json(folder / "generation_config.json", suppress_tokens=None, begin_suppress_tokens=[])
    assert tokens_of(folder, *flags, *files) != expected


def test_any_rate_and_channel_count(folder, tmp_path):
    wide = chirp(1, 400, 44100)
    files = [
        write(tmp_path / "plain.wav", chirp(1, 400)),
        write(tmp_path / "stereo.flac", np.stack([2 * wide, 0 * wide], 1), 44100),
        write(tmp_path / "narrow.wav", chirp(1, 400, 8000), 8000),
    ]
    plain, stereo, narrow = tokens_of(folder, *files)
    assert plain == stereo == narrow


def test_silence_has_no_words(folder, tmp_path):
    sounds = [np.zeros(0), np.zeros(RATE), np.full(5 * RATE, 0.1), 1e-4 * chirp(1, 400)]
    files = [write(tmp_path / f"{n}.wav", sound) for n, sound in enumerate(sounds)]
    assert succeed("transcribe", "--model", folder, *files) == "\n" * 4


def test_a_long_recording_is_cut_in_its_pauses(folder, tmp_path):
    """The second sound lies across the end of a whole window, and must be heard in one piece."""
    first, second, pause = chirp(1.2, 300), chirp(1.3, 1200), np.zeros(RATE // 2)
    long = write(tmp_path / "long.wav", np.concatenate([first, pause, second]))
    rest = np.concatenate([first, pause, second])[round(1.54 * RATE) :]
    parts = write(tmp_path / "first.wav", first), write(tmp_path / "second.wav", rest)
    whole, start, end = tokens_of(folder, long, *parts)
    assert whole == start + end


def test_words_are_timed_in_order_and_drawn(folder, tmp_path):
    late = write(tmp_path / "late.wav", np.concatenate([np.zeros(5 * RATE), chirp(1.5, 300)]))
    times, svg = tmp_path / "times.tsv", tmp_path / "words.svg"
    text = succeed("transcribe", "--model", folder, "--times", times, "--svg", svg, late)
    header, *rows = [line.split("\t") for line in times.read_text().split("\n")[:-1]]
    assert header == ["file", "start", "end", "word"]
    assert "".join(row[3] for row in rows).replace(" ", "") == text[:-1].replace(" ", "")
    moments = [float(time) for row in rows for time in row[1:3]]
    assert moments == sorted(moments)
    assert 4.5 <= moments[0] < moments[-1] <= 6.5
    assert not any(float(start) < 5 < float(end) for _, start, end, _ in rows)
    assert rows[0][3] in ElementTree.parse(svg).getroot().itertext()


def test_a_bad_file_is_named_and_the_others_keep_their_places(folder, tmp_path):
    good = write(tmp_path / "good.flac", chirp(1, 400))
    cut = tmp_path / "cut.flac"
    cut.write_bytes(good.read_bytes()[:2000])
    bad = [
        tmp_path / "absent.wav",
        folder / "config.json",
        cut,
        write(tmp_path / "nan.wav", [np.nan]),
    ]
    result = run("transcribe", "--model", folder, "--tokens", *bad, good)
    assert result.returncode == 1
    assert [bool(line) for line in result.stdout.splitlines()] == [False] * 4 + [True]
    assert [f"cannot read {file}" in result.stderr for file in bad] == [True] * 4


def test_a_file_that_is_heard_only_in_part_gets_a_warning(folder, tmp_path):
    sound = chirp(9, 100)
    whole = [write(tmp_path / f"whole.{kind}", sound) for kind in ("wav", "aiff", "ogg")]
    cut = [file.with_stem("cut") for file in whole]
    for file, part in zip(whole, cut, strict=True):
        part.write_bytes(file.read_bytes()[:-500])
    opposed = write(tmp_path / "opposed.wav", np.stack([sound, -sound], 1))
    warnings = run("transcribe", "--model", folder, "--beam", 1, *whole, *cut, opposed).stderr
    assert re.findall(r": (\S+): it holds less", warnings) == list(map(str, cut))
    assert re.findall(r": (\S+): its channels cancel", warnings) == [str(opposed)]


def test_outputs_are_checked_first(folder, tmp_path):
    first, second = (write(tmp_path / f"{n}.wav", chirp(1, 400)) for n in range(2))
    command = "transcribe", "--model", folder, second, "--times"
    assert "--times must not replace a sound file" in fail(*command, first)
    assert "must differ" in fail(*command, tmp_path / "out", "--svg", tmp_path / "./out")
    assert "in a folder that exists" in fail(*command, tmp_path / "absent/out")


def test_what_cannot_be_honoured_is_named(folder):
    command = "transcribe", "--model", folder, "a.wav"
    assert "--language must be one of this model's (de en), got fr" in fail(
        *command, "--language", "fr"
    )
    edit_json(folder / "preprocessor_config.json", hop_length=128)
    assert "hop_length must be 160, got 128" in fail(*command)
    edit_json(folder / "config.json", decoder_ffn_dim=41)
    assert "decoder_ffn_dim must be 40, got 41" in fail(*command)
