"""What a study may measure on a run after stage 13. Each step leaves one result.json in the experiment."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from espnet_dropdim.recipe.espnet_configs import inference_config, input_type
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.model_jobs import count_gpus, job_log
from espnet_dropdim.recipe.plan import Run
from espnet_dropdim.recipe.stages.score import read_decoded
from espnet_dropdim.recipe.steps import Step
from espnet_dropdim.scoring.significance import sentence_statistics
from espnet_dropdim.support.config import Config
from espnet_dropdim.support.files import FORMAT, digest, digest_files, read_table, write_json

DRAWS = 25  # the least number of masks that noise at test time is averaged over, where there are that many inputs


def _test_noise(layout: Layout, folder: Path, kind: str, rate: float) -> Config:
    from espnet_dropdim.inference.decode import decode
    from espnet_dropdim.inference.noise import switch_on

    run, inputs = layout.run, layout.model_input(layout.reported_set)
    config = inference_config(layout, inputs, folder)
    config |= {"ngpu": min(config["ngpu"], 1), "batch_size": max(1, min(len(read_table(inputs)) // DRAWS, 32))}
    decode(run.task.name, [], config, partial(switch_on, {"type": kind, "rate": rate}, run.options.seed))
    return {"statistics": sentence_statistics(run.task.metric, *read_decoded(layout, layout.reported_set, folder))}


def _attention(layout: Layout, folder: Path, utterances: int) -> Config:
    from espnet_dropdim.inference.attention import attention_maps

    run, name = layout.run, layout.reported_set
    triples = [
        (str(layout.model_input(name)), run.task.input_name, input_type(layout)),
        (str(Path("data", name, layout.output_text)), "text", "text"),
    ]
    return attention_maps(run.task, run.model_file, triples, count_gpus(run.options.ngpu), utterances)


def _compounding(layout: Layout, folder: Path, window: int) -> Config:
    from espnet_dropdim.inference.language import losses_by_step

    text = layout.model_input(layout.reported_set)
    return losses_by_step(layout.run.model_file, text, count_gpus(layout.run.options.ngpu), window)


def _curves(layout: Layout, folder: Path) -> Config:
    from espnet_dropdim.experiment.weights import load_tensors

    return {"epochs": list(load_tensors(layout.run.exp / "checkpoint.pth")["reporter"]["stats"].values())}


MEASURES: dict[str, Callable[..., Config]] = {
    "test_noise": _test_noise,
    "attention": _attention,
    "compounding": _compounding,
    "curves": _curves,
}


def result_file(layout: Layout, name: str, settings: Config) -> Path:
    suffix = digest([settings, layout.run.decode_folder.name])[:6]
    return layout.run.exp / "analysis" / f"{name}_{suffix}" / "result.json"


def wanted(run: Run) -> list[tuple[str, Config]]:
    """A run's history has its curves. Only one without a history needs them read from its checkpoint."""
    return [each for each in run.analyses if each[0] != "curves" or not (run.exp / "history.json").exists()]


def analyse(layout: Layout) -> Iterator[Step]:
    run = layout.run

    def build(name: str, settings: Config, folder: Path) -> None:
        with job_log(run.exp / "analysis/analysis.log"):
            result: Any = MEASURES[name](layout, folder, **settings)
        write_json(folder / "result.json", {"format": FORMAT, "settings": settings, **result})

    for name, settings in wanted(run):
        content = [run.model_file, layout.input_content(layout.reported_set)]
        content += [Path("data", layout.reported_set, layout.output_text), *run.exp.glob("history.json")]
        key = (run.inference, digest_files(content))
        yield Step(result_file(layout, name, settings).parent, key, partial(build, name, settings))
