"""Stage 12: decoding the validation and test sets, each of them whole."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from espnet_dropdim.experiment.identity import content_of_named_files
from espnet_dropdim.recipe import length_bonus
from espnet_dropdim.recipe.espnet_configs import inference_config
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.model_jobs import job_log
from espnet_dropdim.recipe.steps import Step
from espnet_dropdim.scoring.metrics import HIGHER_IS_BETTER
from espnet_dropdim.scoring.outputs import ScoredSet
from espnet_dropdim.scoring.pairs import without_end_symbol
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.files import digest_files, read_table
from espnet_dropdim.support.progress import log


def _decode_set(layout: Layout, name: str, settings: Config, folder: Path) -> None:
    run = layout.run
    log.info("  %s", name)
    with job_log(run.decode_folder / "decode.log"):
        from espnet_dropdim.inference import decode

        decode.decode(run.task.name, [], inference_config(layout, settings, layout.model_input(name), folder))


def _decode_under_the_best_bonus(layout: Layout, folder: Path) -> None:
    """One search of the validation set serves every bonus."""
    run, name = layout.run, layout.valid_set
    references, raw_references = read_table(layout.references(name)), read_table(layout.raw_references(name))
    unscored = ScoredSet(
        layout.output_form, run.task.translates, [], [list(references.values())], [list(raw_references.values())]
    )
    metric, sign = unscored.metric(run.metric), 1 if run.metric in HIGHER_IS_BETTER else -1
    log.info("  %s", name)
    with job_log(run.decode_folder / "decode.log"):
        from espnet_dropdim.inference.decode import Decoded, decode_by_penalty

        config = inference_config(layout, run.inference, layout.model_input(name), folder)
        decoded: dict[float, Decoded] = {}

        def score(bonuses: Sequence[float]) -> dict[float, float]:
            decoded.update(decode_by_penalty(run.task.name, config, bonuses))
            scores = {}
            for bonus in bonuses:
                texts = decoded[bonus].texts()
                scored = replace(unscored, hypotheses=[without_end_symbol(texts[key]) for key in references])
                scores[bonus] = sign * metric.score(*scored.texts(run.metric))["score"]
            return scores

        best, scores = length_bonus.choose_bonus(score)
        decoded[best].write(folder)
    length_bonus.write_choice(folder, best, run.metric, {bonus: abs(value) for bonus, value in scores.items()})
    log.info("    it chooses a length bonus of %g", best)


def decode(layout: Layout) -> Iterator[Step]:
    run = layout.run
    language_model = [run.workdir / run.inference["lm_file"]] if run.inference.get("lm_file") else []
    models = digest_files([run.experiment.weights, *language_model])
    named_files = content_of_named_files(run.inference, run.workdir)
    for name in layout.decoded_sets:
        folder, inputs = run.decode_folder / name, digest_files([layout.input_content(name)])
        if name == layout.valid_set and length_bonus.is_auto(run.inference):
            references = digest_files([layout.references(name), layout.raw_references(name)])
            build = partial(_decode_under_the_best_bonus, layout)
            yield Step(folder, (run.inference, models, inputs, named_files, references), build)
        else:
            settings = length_bonus.decoding_settings(layout)
            key = (settings, models, inputs)
            yield Step(folder, (*key, named_files), partial(_decode_set, layout, name, settings), format_1_key=key)
