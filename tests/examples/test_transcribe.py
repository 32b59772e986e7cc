"""The transcribe example, on a tiny Whisper with random weights and windows of 2 seconds."""

import html
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
import soundfile
import torch
import transformers
from checkpoints import edit_json, edit_weights
from families import save_whisper
from programs import command, fail, run, succeed

END, START, ENGLISH, GERMAN, TRANSLATE, TRANSCRIBE, NO_SPEECH, NO_TIMES = range(400, 408)
RATE = 16000


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return save_whisper(tmp_path_factory.mktemp("whisper"))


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


CLIPS = [chirp(0.3, 300), chirp(1.1, 900), chirp(2, 150), chirp(0.7, 2500)]


def tokens_of_transformers(folder, **options):
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(folder)
    features = [extractor(clip, sampling_rate=RATE, return_tensors="pt") for clip in CLIPS]
    return [model.generate(**each, **options)[0].tolist() for each in features]


@pytest.fixture
def files(tmp_path):
    return [write(tmp_path / f"{n}.wav", clip) for n, clip in enumerate(CLIPS)]


@pytest.mark.parametrize("language", ["de", None])
def test_greedy_tokens_are_those_of_transformers(folder, files, language):
    """So the audio is padded, and not its spectrogram, and both lists of tokens are suppressed."""
    expected = tokens_of_transformers(folder, language=language, task="transcribe")
    assert len(set(map(tuple, expected))) > 2
    flags = ["--language", language] if language else []
    assert tokens_of(folder, *flags, "--batch-size", 3, *files) == expected
    edit_json(folder / "generation_config.json", suppress_tokens=None, begin_suppress_tokens=[])
    assert tokens_of(folder, *flags, *files) != expected


@pytest.mark.parametrize(
    "settings",
    [
        [{"language": "en"}, {"language": "<|de|>"}, {"language": "german", "task": "translate"}],
        [
            {"forced_decoder_ids": [[1, ENGLISH], [2, TRANSCRIBE], [3, NO_TIMES]]},
            {"forced_decoder_ids": [[1, GERMAN], [2, TRANSCRIBE]]},
            {"forced_decoder_ids": [[1, None], [2, TRANSLATE]]},
        ],
        [{"language": "en"}, {"repetition_penalty": 3.0}],
    ],
    ids=["names", "forced tokens", "rules"],
)
def test_the_checkpoint_s_settings_are_applied(folder, files, settings):
    results = []
    for each in settings:
        edit_json(folder / "generation_config.json", **each)
        results.append(tokens_of(folder, *files))
        assert results[-1] == tokens_of_transformers(folder)
    assert len(set(map(str, results))) == len(settings)


def test_with_timestamps_it_goes_on_from_where_the_text_ended(tmp_path):
    """Up to there, the text is that of one pass of transformers."""
    folder = save_whisper(tmp_path, timestamps=101)
    # No segment can end after the first second, though the sound goes on.
    suppressed = [*range(END, NO_TIMES + 1), *range(NO_TIMES + 51, NO_TIMES + 102)]
    edit_json(
        folder / "generation_config.json",
        max_initial_timestamp_index=10,
        suppress_tokens=suppressed,
    )
    model = transformers.WhisperForConditionalGeneration.from_pretrained(folder)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(folder)
    for pitch in (200, 600, 1000):
        sound = np.concatenate([chirp(0.5, pitch), np.zeros(RATE), chirp(0.5, 300)])
        tokens = model.generate(
            **extractor(sound, sampling_rate=RATE, return_tensors="pt"),
            language="en",
            return_timestamps=True,
            force_unique_generate_call=True,
        )[0].tolist()
        closings = [n for n in range(1, len(tokens)) if tokens[n - 1] < END < NO_TIMES < tokens[n]]
        closed = [token for token in tokens[: closings[-1]] if token < END]
        first_pass = [token for token in tokens if token < END]
        (heard,) = tokens_of(folder, "--language", "en", write(tmp_path / "a.wav", sound))
        assert heard[: len(closed)] == closed
        assert len(heard) > len(closed)
        assert heard != first_pass


def test_any_rate_and_channel_count(folder, tmp_path):
    wide = chirp(1, 400, 44100)
    files = [
        write(tmp_path / "plain.wav", chirp(1, 400)),
        write(tmp_path / "stereo.flac", np.stack([2 * wide, 0 * wide], 1), 44100),
        write(tmp_path / "narrow.wav", chirp(1, 400, 8000), 8000),
    ]
    plain, stereo, narrow = tokens_of(folder, *files)
    assert plain == stereo == narrow


def last_moment(folder, file):
    """The end of the last window that has a word."""
    times = file.with_suffix(".tsv")
    succeed("transcribe", "--model", folder, "--beam", 1, "--times", times, file)
    return float(times.read_text().splitlines()[-1].split("\t")[2])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("headless.mp3", "-q:a 2 -write_xing 0"),
        ("sound.m4a", ""),
        ("video.mp4", "-f lavfi -i color=size=16x16:duration=17 -c:v mpeg4"),
        ("sound.opus", ""),
    ],
)
def test_all_of_a_recording_is_heard(folder, tmp_path, name, options):
    """Its loud start takes more bits than the rest, so a length guessed from it is too short."""
    if not os.path.exists(os.environ.get("ATTNOPS_FFMPEG", "")):
        pytest.skip("needs the ffmpeg program, to make the file")
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 2 * RATE)
    sound = write(tmp_path / "sound.wav", np.concatenate([noise, *[chirp(1.5, 300)] * 10]))
    ffmpeg = os.environ["ATTNOPS_FFMPEG"]
    subprocess.run(
        [ffmpeg, "-v", "error", "-i", sound, *options.split(), tmp_path / name], check=True
    )
    assert 15.5 < last_moment(folder, tmp_path / name) < 17.2


def test_a_wav_whose_size_was_never_filled_in(folder, tmp_path):
    whole = write(tmp_path / "whole.wav", chirp(1, 400))
    before, tag, after = whole.read_bytes().partition(b"data")
    (tmp_path / "open.wav").write_bytes(before + tag + bytes(4) + after[4:])
    expected, actual = tokens_of(folder, whole, tmp_path / "open.wav")
    assert actual == expected != []


def test_a_name_is_a_local_file_s(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["a.wav", "concat:a.wav|a.wav", "pipe:0.wav", "file:a.wav", "12:30 %03d.wav"]
    write(tmp_path / names[0], chirp(1, 400))
    for name in names[1:]:
        write(tmp_path / name, chirp(0.7, 2500))
    first, *others = tokens_of(folder, *names)
    assert others == [others[0]] * 4
    assert first != others[0]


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


def test_a_recording_that_is_heard_in_part_is_named(folder, tmp_path):
    write(tmp_path / "a.wav", chirp(1, 400))
    (tmp_path / "list.ffconcat").write_text("ffconcat version 1.0\nfile a.wav\nfile absent.wav\n")
    result = run("transcribe", "--model", folder, "--tokens", tmp_path / "list.ffconcat")
    assert result.returncode == 1
    assert result.stdout.strip()
    assert "list.ffconcat: some or all of it is damaged" in result.stderr


def test_a_mistyped_name_keeps_the_earlier_output(folder, tmp_path):
    words = "transcribe", "--model", folder, "--times", tmp_path / "times.tsv"
    succeed(*words, write(tmp_path / "a.wav", chirp(1, 400)))
    earlier = (tmp_path / "times.tsv").read_text()
    fail(*words, tmp_path / "b.wav")
    assert (tmp_path / "times.tsv").read_text() == earlier


def test_outputs_are_checked_first(folder, tmp_path):
    words = "transcribe", "--model", folder, write(tmp_path / "a.wav", chirp(1, 400)), "--times"
    assert "must differ" in fail(*words, tmp_path / "out", "--svg", tmp_path / "./out")
    with (tmp_path / "out.txt").open("w") as output:
        result = subprocess.run(
            command(*words, "/dev/stdout"), stdout=output, stderr=subprocess.PIPE, check=False
        )
    assert result.returncode == 1
    assert b"--times must not be the file of standard output" in result.stderr


def test_a_weight_that_is_left_over_is_named(folder):
    edit_weights(folder, **{"model.adapter.weight": torch.ones(2)})
    assert "no place for model.adapter.weight" in fail("transcribe", "--model", folder, "a.wav")


def test_what_cannot_be_honoured_is_named(folder):
    words = "transcribe", "--model", folder, "a.wav"
    assert "--language must be one of this model's (de en), got fr" in fail(
        *words, "--language", "fr"
    )
    edit_json(folder / "generation_config.json", forced_decoder_ids=[[1, GERMAN], [2, 17]])
    assert "forced_decoder_ids must hold only a language" in fail(*words)
    edit_json(folder / "generation_config.json", forced_decoder_ids=None)
    edit_json(folder / "preprocessor_config.json", hop_length=128)
    assert "hop_length must be 160, got 128" in fail(*words)
    edit_json(folder / "config.json", decoder_ffn_dim=41)
    assert "decoder_ffn_dim must be 40, got 41" in fail(*words)


def test_captions_hold_the_words_and_a_long_recording_shows_progress(folder, tmp_path):
    talk = write(tmp_path / "talk.wav", np.concatenate(CLIPS * 2))
    srt, vtt = tmp_path / "talk.srt", tmp_path / "talk.vtt"
    words = "transcribe", "--model", folder, "--beam", 1, "--batch-size", 2, talk
    result = run(*words, "--srt", srt, "--vtt", vtt)
    assert result.returncode == 0
    assert re.search(r"talk.wav: heard 0:0\d of 0:08\n", result.stderr)
    spoken = "".join(result.stdout.split())
    for file, restore in [(srt, lambda text: text.replace("\u2060", "")), (vtt, html.unescape)]:
        cues = re.findall(r"(\S+) --> (\S+)\n((?:.+\n)+)", file.read_text())
        assert "".join(restore("".join(text for _, _, text in cues)).split()) == spoken
        times = [time for start, end, _ in cues for time in (start, end)]
        assert len(times) >= 4
        assert times == sorted(times)

    succeed(*words, "--vtt", vtt)
    assert "--srt must not replace a file unless it is empty" in fail(*words, "--srt", srt)
    assert "need one recording, got 2" in fail(*words, talk, "--vtt", vtt)
