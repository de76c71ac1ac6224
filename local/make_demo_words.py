"""Speak the demo's words with espeak-ng, and write the word bank that the package ships.

Run it after changing the grammar in espnet_dropdim/data/corpora/demo.py:  .venv/bin/python local/make_demo_words.py
"""

import io
import json
import subprocess

import numpy as np
import soundfile
import soxr

from espnet_dropdim.data.corpora.demo import WORD_BANK, WORDS

VOICES = {"m1": "en-us+m1", "f2": "en-us+f2", "m3": "en-gb+m3", "f4": "en-gb+f4"}
RATE = 16_000


def speak(word: str, voice: str) -> np.ndarray:
    command = ["espeak-ng", "-v", voice, "-s", "260", "-z", "--stdout", word]
    samples, rate = soundfile.read(io.BytesIO(subprocess.run(command, check=True, capture_output=True).stdout))
    samples = 0.8 * soxr.resample(samples, rate, RATE)
    loud = np.flatnonzero(np.abs(samples) > 0.01)
    return samples[loud[0] : loud[-1] + 1]


def main() -> None:
    WORD_BANK.mkdir(exist_ok=True)
    index = {}
    for name, voice in VOICES.items():
        clips = [speak(word, voice) for word in WORDS]
        ends = np.cumsum([len(clip) for clip in clips]).tolist()
        index[name] = {word: [end - len(clip), end] for word, clip, end in zip(WORDS, clips, ends, strict=True)}
        soundfile.write(WORD_BANK / f"{name}.flac", np.concatenate(clips), RATE)
    (WORD_BANK / "index.json").write_text(json.dumps(index) + "\n")


if __name__ == "__main__":
    main()
