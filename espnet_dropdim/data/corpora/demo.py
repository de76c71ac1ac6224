"""The demo corpus. It is synthetic: espeak-ng's words, joined by a small grammar, in MuST-C's layout."""

import itertools
import json
import random
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from espnet_dropdim.data.corpora.must_c import MUST_C
from espnet_dropdim.support.files import write_lines

WORD_BANK = Path(__file__).with_name("demo_words")
SIZES = {"train": 800, "dev": 50, "tst-COMMON": 100}
SENTENCES_PER_TALK = 50

# English: (German, French). A noun has its gender in each; a French adjective is masculine/feminine.
SUBJECTS = {
    "cat": (("Katze", "f"), ("chat", "m")),
    "dog": (("Hund", "m"), ("chien", "m")),
    "horse": (("Pferd", "n"), ("cheval", "m")),
    "mouse": (("Maus", "f"), ("souris", "f")),
    "queen": (("Königin", "f"), ("reine", "f")),
}
AGES = {"": ("", "/"), "old": ("alte", "vieux/vieille"), "young": ("junge", "jeune/jeune")}
VERBS = {
    "sees": ("sieht", "voit"),
    "finds": ("findet", "trouve"),
    "wants": ("will", "veut"),
    "buys": ("kauft", "achète"),
}
NUMBERS = {"two": ("zwei", "deux"), "three": ("drei", "trois"), "six": ("sechs", "six"), "nine": ("neun", "neuf")}
COLOURS = {
    "": ("", "/"),
    "red": ("rote", "rouges/rouges"),
    "blue": ("blaue", "bleus/bleues"),
    "yellow": ("gelbe", "jaunes/jaunes"),
}
OBJECTS = {
    "apples": ("Äpfel", ("pommes", "f")),
    "books": ("Bücher", ("livres", "m")),
    "flowers": ("Blumen", ("fleurs", "f")),
    "chairs": ("Stühle", ("chaises", "f")),
    "hats": ("Hüte", ("chapeaux", "m")),
}
SLOTS = (AGES, SUBJECTS, VERBS, NUMBERS, COLOURS, OBJECTS)
WORDS = ["the", *(word for slot in SLOTS for word in slot if word)]


class Sentence(NamedTuple):
    en: str
    de: str
    fr: str


def _sentence(age: str, subject: str, verb: str, number: str, colour: str, thing: str) -> Sentence:
    (de_subject, de_gender), (fr_subject, fr_gender) = SUBJECTS[subject]
    de_thing, (fr_thing, thing_gender) = OBJECTS[thing]
    de_article, fr_article = {"m": "Der", "f": "Die", "n": "Das"}[de_gender], {"m": "Le", "f": "La"}[fr_gender]
    fr_age, fr_colour = AGES[age][1].split("/")[fr_gender == "f"], COLOURS[colour][1].split("/")[thing_gender == "f"]
    de_object = f"{NUMBERS[number][0]} {COLOURS[colour][0]} {de_thing}"
    lines = (
        f"The {age} {subject} {verb} {number} {colour} {thing}.",
        f"{de_article} {AGES[age][0]} {de_subject} {VERBS[verb][0]} {de_object}.",
        f"{fr_article} {fr_age} {fr_subject} {VERBS[verb][1]} {NUMBERS[number][1]} {fr_thing} {fr_colour}".strip()
        + ".",
    )
    return Sentence(*(" ".join(line.split()) for line in lines))


def generate(root: Path) -> None:
    """Write the corpus, the same every time. No sentence is in it twice, so the held-out ones are new."""
    import numpy as np
    import soundfile

    rng, noise = random.Random(0), np.random.default_rng(0)
    sentences = iter(rng.sample([_sentence(*words) for words in itertools.product(*SLOTS)], sum(SIZES.values())))
    voices = {}
    for voice, spans in json.loads((WORD_BANK / "index.json").read_bytes()).items():
        samples, rate = soundfile.read(WORD_BANK / f"{voice}.flac", dtype="float32")
        voices[voice] = {word: samples[start:end] for word, (start, end) in spans.items()}

    talk_numbers = itertools.count(1)
    for name, size in SIZES.items():
        folder, chosen, index = root / "data" / name, list(itertools.islice(sentences, size)), []
        (folder / "wav").mkdir(parents=True)
        for first in range(0, size, SENTENCES_PER_TALK):
            wav, parts, offset = f"ted_{next(talk_numbers)}.wav", [], 0
            for sentence in chosen[first : first + SENTENCES_PER_TALK]:
                voice, gain = rng.choice(list(voices)), rng.uniform(0.5, 1)
                words = [voices[voice][word] for word in sentence.en.lower().rstrip(".").split()]
                clip = gain * np.concatenate([np.pad(word, (0, rng.randrange(rate // 25))) for word in words])
                index.append(
                    f"- {{duration: {len(clip) / rate}, offset: {offset / rate}, speaker_id: {voice}, wav: {wav}}}"
                )
                parts.append(np.pad(clip, (0, rate // 5)))
                offset += len(parts[-1])
            soundfile.write(folder / "wav" / wav, np.concatenate(parts) + noise.normal(0, 0.001, offset), rate)
        write_lines(folder / "txt" / f"{name}.yaml", index)
        for lang in Sentence._fields:
            write_lines(folder / "txt" / f"{name}.{lang}", [getattr(sentence, lang) for sentence in chosen])


DEMO = replace(MUST_C, generate=generate, help="The demo corpus is English speech with translations into de and fr")
