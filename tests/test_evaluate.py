"""`evaluate`, and folders given to `infer`. The recipe's own stages 12 and 13 are the truth."""

import json
import random
import shutil

import kaldiio
import numpy as np
import pytest
from helpers import TINY, write, write_audio

from espnet_dropdim.data.corpora.one_set import read_set
from espnet_dropdim.data.corpora.records import Utterance
from espnet_dropdim.inference.inputs import read_references
from espnet_dropdim.inference.pipeline import Pipeline
from espnet_dropdim.support import progress
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.support.files import read_lines, read_table, working_in

DEV = "dev.en-de"


def results(folder):
    return json.loads((folder / "results.json").read_text())


def published(trained):
    """The validation set as the corpus has it: talks, with their offsets in a YAML file."""
    return next(trained.glob("downloads/**/data/dev"))


def recipes_output(trained, task):
    """By source sentence, each of which the demo has once."""
    sources = read_table(trained / f"data/{DEV}/text.raw.en").values()
    [file] = trained.glob(f"exp/{task}_t/decode*/score/{DEV}.hyp.detok")
    return dict(zip(sources, read_lines(file), strict=True))


@pytest.mark.parametrize("task", ["asr", "mt", "st"])
def test_a_published_set_gets_the_recipes_output_and_figures(task, trained, cli, tmp_path):
    cli("evaluate", trained / f"exp/{task}_t", published(trained), "--out", tmp_path)
    assert results(tmp_path) == results(trained / f"exp/{task}_t")[DEV]
    expected = recipes_output(trained, task)
    assert read_lines(tmp_path / "hyp.txt") == [
        expected[line] for line in read_lines(published(trained) / "txt/dev.en")
    ]


def test_each_row_of_a_manifest_gets_the_features_of_stage_3(trained, tmp_path):
    """The rows are out of order, within a talk and between talks."""
    data = trained / "data/train.en-de"
    talks, segments = read_table(data / "wav.scp"), read_table(data / "segments")
    keys = random.Random(0).sample(list(segments), 40)
    rows = [[key, trained / talks[segments[key].split()[0]], *segments[key].split()[1:]] for key in keys]
    manifest = write(
        tmp_path / "set.tsv", ["\t".join(map(str, row)) for row in [["id", "audio", "start", "end"], *rows]]
    )
    pipeline, searched = Pipeline(trained / "exp/st_t", ngpu=0), {}

    def search_all(places, load):
        searched.update({place: load(place) for place in reversed(places)})
        return {}

    pipeline.searcher.search_all = search_all
    pipeline.decode(read_set(manifest, "en", "de", speech=True, translates=True))
    with working_in(trained):
        stored = kaldiio.load_scp("dump/mfcc/train.en-de/feats.scp")
        assert all(np.array_equal(searched[place], stored[key]) for place, key in enumerate(keys))


def test_text_keeps_its_order_and_its_blank_lines_and_an_old_score_goes(trained, cli, tmp_path):
    expected = dict(reversed(list(recipes_output(trained, "mt").items())[:3]))
    first, *rest = expected
    source, out = write(tmp_path / "in.txt", [first, "", *rest, first]), tmp_path / "out"
    wanted = [expected[first], "", *(expected[line] for line in rest), expected[first]]
    cli("evaluate", trained / "exp/mt_t", source, "--out", out, "--ref", write(tmp_path / "ref", wanted))
    assert read_lines(out / "hyp.txt") == wanted and results(out)["chrf"] == 100
    cli("evaluate", trained / "exp/mt_t", source, "--out", out)
    assert read_lines(out / "hyp.txt") == wanted and not (out / "results.json").exists()


def test_a_cascade_is_the_one_model_after_the_other(trained, cli, tmp_path):
    asr, mt, data = trained / "exp/asr_t", trained / "exp/mt_t", published(trained)
    cli("evaluate", asr, data, "--then", mt, "--out", tmp_path / "both")
    cli("evaluate", mt, tmp_path / "both/asr.txt", "--ref", data / "txt/dev.de", "--out", tmp_path / "second")
    transcripts, together, apart = (
        read_lines(tmp_path / f) for f in ("both/asr.txt", "both/hyp.txt", "second/hyp.txt")
    )
    spoken = [place for place, line in enumerate(transcripts) if line]
    assert [together[place] for place in spoken] == [apart[place] for place in spoken] != []
    assert results(tmp_path / "both")["asr_wer"] == results(asr)[DEV]["wer"]
    assert "a cascade is an ASR model" in cli("evaluate", mt, data, "--then", asr, "--out", tmp_path, fails=True)


def test_a_folder_of_clips_is_read_by_name_by_both_commands(trained, cli, tmp_path):
    clips = [write_audio(tmp_path / f"clips/{name}", 0.3 * n, seed=n) for n, name in enumerate(["a.wav", "b.flac"], 1)]
    model = trained / "exp/st_t"
    cli("evaluate", model, tmp_path / "clips", "--out", tmp_path / "out")
    assert read_lines(tmp_path / "out/ids.txt") == ["a", "b"]
    one_by_one = cli("infer", model, *clips).splitlines()
    assert cli("infer", model, tmp_path / "clips").splitlines() == read_lines(tmp_path / "out/hyp.txt") == one_by_one


def test_infer_reads_a_folder_of_text_files_and_prints_only_their_output(trained, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0)
    expected = dict(list(recipes_output(trained, "mt").items())[:2])
    for name, line in zip("ab", expected, strict=True):
        write(tmp_path / f"{name}.txt", [line])
    assert cli("infer", trained / "exp/mt_t", tmp_path).splitlines() == list(expected.values())


def test_a_whole_corpus_is_not_taken_for_a_folder_of_clips(must_c):
    with pytest.raises(UserError, match=r"give one of: .*data/dev, .*data/train"):
        read_set(must_c, "en", "de", speech=True, translates=True)


def test_no_file_of_the_users_is_replaced(trained, cli, tmp_path):
    model = shutil.copytree(trained / "exp/mt_t", tmp_path / "model")
    source = write(tmp_path / "out/hyp.txt", ["The cat sees two hats."])
    assert "was not written by `evaluate`" in cli("evaluate", model, source, "--out", model, fails=True)
    assert "is an input" in cli("evaluate", model, source, "--out", source.parent, fails=True)
    assert results(model) == results(trained / "exp/mt_t") and read_lines(source) == ["The cat sees two hats."]


def test_references_are_lines_or_a_table(tmp_path):
    utterances = [Utterance(key, "", text) for key, text in {"b": "x", "a": "y", "c": ""}.items()]

    def read(*lines):
        return read_references(write(tmp_path / "ref", lines), utterances, "DATA")

    assert read("one", "two") == read("one", "two", "", "") == read("a two", "c", "b one") == ["one", "two", ""]
    for lines in (["one"], ["one", "two", "three", "four"]):
        with pytest.raises(UserError, match=f"DATA has 3 segments, but .* has {len(lines)} lines"):
            read(*lines)
    with pytest.raises(UserError, match="lacks 1 of the ids in DATA: c"):
        read("a two", "b one")


def test_a_study_shows_a_cascade_beside_st_with_the_figures_of_evaluate(cli, must_c, tmp_path):
    options = {f"{task}_args": flags for task, flags in TINY.items()} | {"ngpu": 0, "nj": 1}
    options["inference_args"] = "--beam_size 2 --maxlenratio -4 --maxlen_margin 0 --penalty 3"
    study = {"recipes": ["must_c/st1"], "methods": ["ls", {"method": "ls", "cascade": True}], "options": options}
    file = write(tmp_path / "study.yaml", [json.dumps(study)])
    assert "cascade" in cli("study", file, "--corpus", must_c, "--workdir", tmp_path)
    [asr], [mt] = (list(tmp_path.glob(f"must_c/exp/{task}_*")) for task in ("asr", "mt"))  # ST starts from that ASR run
    [scored] = mt.glob("decode*_after_asr_*/score")
    assert not (mt / "results.json").exists()  # the cascade's figures are not the MT model's own
    flags = ["--inference_args", options["inference_args"], "--then_args", options["inference_args"]]
    cli("evaluate", asr, must_c / "data/dev", "--then", mt, "--out", tmp_path / "out", *flags)
    assert read_lines(tmp_path / "out/hyp.txt") == read_lines(scored / f"{DEV}.hyp.detok")
    assert results(tmp_path / "out")["chrf"] == json.loads((scored / "figures.json").read_text())[DEV]["chrf"]
    transcripts = read_table(next(scored.parent.glob(f"transcripts/{DEV}/text.*"))).values()
    assert list(transcripts) == read_lines(tmp_path / "out/asr.txt")
