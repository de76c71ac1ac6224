"""`infer` and `evaluate`: the commands that decode with a finished model."""

import argparse
import sys
from pathlib import Path

from espnet_dropdim.cli.arguments import Once, add_option, as_type
from espnet_dropdim.recipe.options import Machine, language
from espnet_dropdim.support.config import parse_flags
from espnet_dropdim.support.errors import Problems

INPUTS_AT_ONCE = 1024  # `infer` prints after so many


def _add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL_DIR", help="an experiment or an exported model")
    add_option(parser, "ngpu", type=int, choices=[0, 1], help="default: 1 if there is one")
    flags = "decoding flags, such as '--beam_size 4'"
    add_option(parser, "inference_args", action="append", default=[], metavar="FLAGS", help=flags)
    for name in ("src_lang", "tgt_lang"):
        add_option(parser, name, type=as_type(language), metavar="LANG", help="default: the model's")


def add_infer_arguments(parser: argparse.ArgumentParser) -> None:
    _add_shared_arguments(parser)
    inputs = "audio, or for MT text, or a folder of them; - reads the input"
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE", help=inputs)


def add_evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    _add_shared_arguments(parser)
    forms = "a manifest, a Kaldi folder, an IWSLT or MuST-C set, a folder of clips, or text"
    parser.add_argument("data", type=Path, metavar="DATA", help=forms)
    add_option(parser, "out", action=Once, type=Path, required=True, metavar="DIR", help="for hyp.txt and results.json")
    references = "one or more references, in place of the set's own"
    add_option(parser, "ref", action="extend", nargs="+", type=Path, default=[], metavar="FILE", help=references)
    add_option(parser, "then", action=Once, type=Path, metavar="MT_DIR", help="translates an ASR model's output")
    add_option(parser, "then_args", action="append", default=[], metavar="FLAGS", help="that model's decoding flags")


def infer(args: argparse.Namespace) -> None:
    from espnet_dropdim.espnet.imports import quick_imports
    from espnet_dropdim.inference.inputs import read_input
    from espnet_dropdim.inference.pipeline import Pipeline, read_model
    from espnet_dropdim.support.progress import show_progress

    show_progress(sys.stderr)  # standard output holds the results alone
    trained, problems, utterances = read_model(args.model, args.src_lang, args.tgt_lang), Problems(), []
    for path in args.files:
        with problems.collecting():
            utterances += read_input(path, trained)
    problems.raise_any()

    with quick_imports(command=True):
        import espnet_dropdim.inference.decode  # noqa: F401
        from espnet_dropdim.support.devices import tune_process_for_cpu

    tune_process_for_cpu()
    decoding = parse_flags(" ".join(args.inference_args), "--inference_args")
    pipeline = Pipeline(args.model, args.ngpu, args.src_lang, args.tgt_lang, **decoding)
    for start in range(0, len(utterances), INPUTS_AT_ONCE):
        part = utterances[start : start + INPUTS_AT_ONCE]
        if trained.task.speech:
            lines = pipeline.decode_speech(part).readable
        else:
            lines = pipeline([utterance.transcript or "" for utterance in part])
        print(*lines, sep="\n", flush=True)


def evaluate(args: argparse.Namespace) -> None:
    from espnet_dropdim.inference import evaluate as evaluation
    from espnet_dropdim.recipe.stages.score import results_table

    job = evaluation.Evaluation(
        model=args.model,
        data=args.data,
        out=args.out,
        references=args.ref,
        then=args.then,
        decoding=parse_flags(" ".join(args.inference_args), "--inference_args"),
        then_decoding=parse_flags(" ".join(args.then_args), "--then_args"),
        ngpu=args.ngpu,
        src_lang=args.src_lang,
        tgt_lang=args.tgt_lang,
    )
    if figures := evaluation.evaluate(job, Machine().nj):
        print(f"\n{results_table({args.data.absolute().name: figures})}\n")
        if "asr_wer" in figures:
            print(f"The transcripts have a WER of {figures['asr_wer']:.2f}")
        print(f"The scores are in {args.out / evaluation.RESULTS}")
    print(f"The output is in {args.out / evaluation.HYPOTHESES}")
