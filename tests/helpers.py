"""Small corpora in their publishers' layouts."""

import av
import numpy as np
import soundfile

_COMMON = (
    "--max_epoch 1 --use_matplotlib false --num_workers 0 --encoder_conf output_size=48 --encoder_conf num_blocks=1 "
    "--encoder_conf linear_units=16 --decoder_conf num_blocks=1 --decoder_conf linear_units=16"
)
TINY = {"asr": _COMMON, "st": _COMMON, "mt": f"{_COMMON} --frontend_conf embed_dim=48"}
WORDS = ["one", "two", "three", "four", "five", "six"]


def write_audio(path, seconds=1.0, rate=16000, channels=1, seed=0, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = np.random.default_rng(seed).uniform(-0.3, 0.3, (int(seconds * rate), channels))
    soundfile.write(path, samples, rate, **options)
    return path


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return path


def sentence(number):
    return f"{WORDS[number % 6].title()}, {WORDS[number // 6 % 6]}!"


def write_must_c(parent, lang="de", extra=""):
    root = parent / f"en-{lang}"
    for talk, (name, size) in enumerate({"train": 12, "dev": 3, "tst-COMMON": 4}.items(), 1):
        folder = root / "data" / name
        write_audio(folder / f"wav/ted_{talk}.wav", size, seed=talk)
        entry = "- {{duration: 0.900000, offset: {0}.000000, {2}speaker_id: spk.{1}, wav: ted_{1}.wav}}"
        write(folder / f"txt/{name}.yaml", [entry.format(i, talk, extra) for i in range(size)])
        write(folder / f"txt/{name}.en", map(sentence, range(size)))
        write(folder / f"txt/{name}.{lang}", [f"Satz {i}: schön." for i in range(size)])
    return root


def snapshot(folder, pattern="**/[a-z]*"):
    return {str(path.relative_to(folder)): path.read_bytes() for path in sorted(folder.glob(pattern)) if path.is_file()}


def encode(path, samples, rate, codec, **options):
    """A mono file written by FFmpeg's libraries. `options` are the container's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples.astype("f")[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path
