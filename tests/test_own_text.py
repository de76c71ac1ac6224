"""Users' own text, from the corpus through a recipe to the scores, `infer`, an export and a study."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import TINY, write, write_audio

from espnet_dropdim.cli.commands import main
from espnet_dropdim.support.files import read_lines, read_table, write_table

PAIRS = {
    "Take 0.5 mg at -5 degrees for $1.50": "在 -5 度服用 0.5 mg，「$1.50」。",
    "we heard <unk> a [noise] bell": "我們聽到 <unk> 和 [noise] 鈴聲",
    "hunt'a t'aqaqa col·lecció": "他說 hunt'a t'aqaqa col·lecció",
    "Irmak İzmir": "這是 Irmak İzmir „Größe“",
    "Ẹ káàbọ̀ sílé.": "歡迎 Ẹ káàbọ̀ 좋은 아침 𞤀𞤣𞤤𞤢𞥄𞤥",
}
LEARNS = (
    f"{TINY['mt']} --max_epoch 4 --keep_nbest_models 1 --batch_type unsorted --batch_size 5 "
    "--optim_conf lr=0.005 --encoder_conf dropout_rate=0 --decoder_conf dropout_rate=0 "
    "--scheduler_conf warmup_steps=30 --best_model_criterion valid,loss,min"
)


def write_parallel(folder, pairs, lang, copies=1):
    for name, count in (("train", copies), ("dev", 1), ("test", 1)):
        write(folder / f"{name}.en", list(pairs) * count)
        write(folder / f"{name}.{lang}", list(pairs.values()) * count)
    return folder


def results(work, tag):
    return json.loads((work / "exp" / tag / "results.json").read_text())


def readme_function(export):
    exec(re.search(r"(?s)```python\n(.*?)```", Path(export, "README.md").read_text())[1], names := {})
    return names["prepare"]


def put_hypotheses(experiment, name, lines):
    """In place of what an untrained model wrote."""
    path = next(experiment.glob(f"decode*/{name}/1best_recog/text"))
    write_table(path, dict(zip(read_table(path), lines, strict=True)))


@pytest.fixture(scope="module")
def learnt(tmp_path_factory):
    """A work folder with a model that knows PAIRS by heart."""
    folder = tmp_path_factory.mktemp("own_text")
    corpus = write_parallel(folder / "corpus", PAIRS, "zh-tw", copies=100)
    options = ["--corpus", corpus, "--workdir", folder, "--tgt_lang", "zh-TW", "--mt_tag", "t", "--ngpu", 0]
    main(["run", "custom/mt1", *map(str, options), "--mt_args", LEARNS, "--inference_args", "--penalty 0"])
    return folder


def test_a_model_writes_text_as_the_user_did_and_a_perfect_one_scores_100(learnt, cli):
    assert list(read_table(next(learnt.glob("dump/mt_*/valid/src_text"))).values()) == list(PAIRS)
    assert cli("infer", learnt / "exp/mt_t", learnt / "corpus/test.en").splitlines() == list(PAIRS.values())
    figures = results(learnt, "mt_t")["test"]
    assert [figures[key] for key in ("sacrebleu", "chrf", "bleu", "length_ratio")] == pytest.approx([100, 100, 100, 1])
    assert next(iter(figures)) == "sacrebleu" and "case:mixed|eff:no|tok:zh" in figures["sacrebleu_signature"]


def test_an_export_remembers_the_rules_and_its_readme_gives_trainings_text(learnt, cli, tmp_path):
    cli("export", learnt / "exp/mt_t", tmp_path / "model")
    assert cli("infer", tmp_path / "model", learnt / "corpus/test.en").splitlines() == list(PAIRS.values())
    assert list(map(readme_function(tmp_path / "model"), PAIRS)) == list(PAIRS)


def test_an_experiment_from_before_raw_text_keeps_its_rules(old_release, cli, tmp_path, monkeypatch):
    """Under a code that Moses did not know, so that even its tokens differ from today's."""
    from espnet_dropdim import Pipeline

    monkeypatch.chdir(tmp_path)
    write_parallel(tmp_path / "corpus", PAIRS, "kor")
    options = ["--corpus", "corpus", "--tgt_lang", "kor", "--ngpu", "0", "--mt_args", TINY["mt"]]
    options += ["--inference_args", "--maxlenratio -3"]
    old = [sys.executable, "-m", "espnet_dropdim", "run", "custom/mt1", *options]
    subprocess.run(old, env=os.environ | {"PYTHONPATH": str(old_release)}, capture_output=True, check=True)

    assert "Give `--src_case lc.rm --tgt_case lc`" in cli("run", "custom/mt1", *options, fails=True)
    output = cli("run", "custom/mt1", *options, "--src_case", "lc.rm", "--tgt_case", "lc")
    stages = [line for line in output.splitlines() if line.startswith("stage")]
    assert len(stages) == 7 and all(line.endswith("up to date") for line in stages)
    report = cli(
        "study", write(tmp_path / "s.yaml", ["recipes: [custom/mt1]", "methods: [base]"]), *options, "--report"
    )
    assert "test BLEU ↑" in report and "missing" not in report

    (experiment,) = tmp_path.glob("work/custom/exp/*")
    cli("export", experiment, "model")
    for pipeline in (Pipeline(experiment, ngpu=0), Pipeline("model", ngpu=0)):
        assert pipeline.input_form.prepare("Take 0.5 mg!") == "take 05 mg"
        assert pipeline.output_form.readable("좋 은 아 침 .") == "좋은아침."
    assert list(map(readme_function("model"), PAIRS)) == list(
        read_table(tmp_path / "work/custom/data/train/text.lc.rm.en").values()
    )


def test_tc_gives_the_cased_sacrebleu_of_the_command_beside_the_papers_run(tiny_run, must_c, tmp_path):
    work = tmp_path / "work"
    tiny_run("must_c/mt1", "--corpus", must_c, "--mt_tag", "lc")
    tiny_run("must_c/mt1", "--tgt_case", "tc", "--mt_tag", "tc")
    output = ["Satz 0: schön.", "satz 1: schön.", "Satz 2: Schön.", "Satz 3: schön"]
    put_hypotheses(work / "exp/mt_tc", "tst-COMMON.en-de", [re.sub("([:.])", r" \1", line) for line in output])
    tiny_run("must_c/mt1", "--tgt_case", "tc", "--mt_tag", "tc")
    files = [must_c / "data/tst-COMMON/txt/tst-COMMON.de", "-i", write(tmp_path / "output", output)]
    printed = subprocess.run([sys.executable, "-m", "sacrebleu", *files, "-w", "6"], capture_output=True, check=True)
    expected, ours = json.loads(printed.stdout), results(work, "mt_tc")["tst-COMMON.en-de"]
    assert (round(ours["sacrebleu"], 6), ours["sacrebleu_signature"]) == (expected["score"], expected["signature"])
    assert ours["length_ratio"] == 19 / 20 and ours["bleu"] > ours["sacrebleu"] + 20

    assert "case:lc" in results(work, "mt_lc")["tst-COMMON.en-de"]["sacrebleu_signature"]
    assert tiny_run("must_c/mt1", "--mt_tag", "lc", "--stage", 12)
    for stage in (1, 12):
        assert "Give `--tgt_case tc`" in tiny_run("must_c/mt1", "--mt_tag", "tc", "--stage", stage, fails=True)


def test_a_raw_transcript_gets_wer_and_cer_of_its_spoken_words(tiny_run, cli, tmp_path):
    for name in ("train", "dev", "test"):
        rows = ["id\taudio\ttranscript", "a\ta.wav\tIrmak, İzmir!", "b\tb.wav\t-5 <unk> [noise]."]
        write(tmp_path / f"corpus/{name}.tsv", rows)
    for clip in "ab":
        write_audio(tmp_path / f"corpus/{clip}.wav", 2)
    command = ["custom/asr1", "--corpus", tmp_path / "corpus", "--src_lang", "tur", "--asr_tag", "t"]
    tiny_run(*command)
    put_hypotheses(tmp_path / "work/exp/asr_t", "test", ["ırmak izmir.", "5 <unk> [noise]<sos/eos>"])
    tiny_run(*command)
    figures = results(tmp_path / "work", "asr_t")["test"]
    assert (figures["wer"], figures["cer"]) == pytest.approx((100 / 5, 100 / 27))
    decoded = next(tmp_path.glob("work/exp/asr_t/decode*/test/1best_recog/text"))
    files = ["--ref", tmp_path / "work/data/test/text.raw.tur", "--hyp", decoded, "--keyed"]
    assert "WER = 20.00" in cli("score", "--metric", "wer", "--lang", "tur", "--strip_punctuation", *files)


def test_the_recipes_vocabulary_grows_to_hold_a_large_script(tiny_run, tmp_path):
    lines = ["".join(chr(0x4E00 + 100 * row + place) for place in range(100)) for row in range(42)]
    corpus = write_parallel(tmp_path / "corpus", {f"line {row}": line for row, line in enumerate(lines)}, "zh")
    command = ["custom/mt1", "--corpus", corpus, "--tgt_lang", "zh", "--stop_stage", 5]
    tiny_run(*command)
    assert set("".join(lines)) < set(read_lines(next(tmp_path.glob("work/data/token_list/*/tokens.txt"))))
    assert "need --nbpe 42" in tiny_run(*command, "--nbpe", 3000, fails=True)


def test_a_study_on_raw_text_leads_with_sacrebleu_and_tests_it(cli, tmp_path):
    corpus = write_parallel(tmp_path / "corpus", PAIRS, "de")
    study = write(tmp_path / "s.yaml", ["recipes: [custom/mt1]", "methods: [base, ls]"])
    options = ["--corpus", corpus, "--mt_args", TINY["mt"], "--inference_args", "--maxlenratio -3", "--ngpu", 0]
    for method, output in (("ls", list(PAIRS.values())), ("base", [line.lower() for line in PAIRS.values()])):
        command = ["run", "custom/mt1", "--workdir", tmp_path / "work/custom", "--method", method, *options]
        cli(*command)
        put_hypotheses(next(tmp_path.glob(f"work/custom/exp/mt_{method}_*")), "test", output)
        cli(*command)
    report = cli("study", study, "--workdir", tmp_path / "work", *options, "--report")
    base = next(tmp_path.glob("work/custom/exp/mt_base_*"))
    gain = 100 - json.loads((base / "results.json").read_text())["test"]["sacrebleu"]
    assert " sacreBLEU ↑" in report and gain > 5 and f"{gain:+.2f}" in report

    mixed = write(tmp_path / "mixed.yaml", ["recipes: [custom/mt1]", "methods: [ls]", "sweep: {tgt_case: [raw, lc]}"])
    assert "columns: tgt_case" in cli("study", mixed, *options, "--dry_run", fails=True)
