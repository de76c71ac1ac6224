"""What a study may measure on a run after stage 13. Each step leaves one result.json in the experiment."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from espnet_dropdim.experiment import formats
from espnet_dropdim.recipe.layout import Layout
from espnet_dropdim.recipe.length_bonus import decoding_settings
from espnet_dropdim.recipe.model_jobs import job_log
from espnet_dropdim.recipe.run import Measurement, Run
from espnet_dropdim.recipe.steps import Step
from espnet_dropdim.support.files import digest, digest_files


def result_file(run: Run, measurement: Measurement) -> Path:
    suffix = digest([measurement.settings, run.decode_folder.name])[:6]
    return run.experiment.folder / "analysis" / f"{measurement.name}_{suffix}" / "result.json"


def analyse(layout: Layout) -> Iterator[Step]:
    run, experiment, name = layout.run, layout.run.experiment, layout.reported_set

    def build(measurement: Measurement, folder: Path) -> None:
        with job_log(experiment.folder / "analysis/analysis.log"):
            result = measurement.measure(layout, folder, **measurement.settings)
        formats.ANALYSIS.write(folder / "result.json", {"settings": measurement.settings, **result})

    for measurement in run.measurements:
        content = [experiment.weights, layout.input_content(name), layout.references(name)]
        old_key = (run.inference, digest_files([*content, *experiment.folder.glob("history.json")]))
        key = (measurement.settings, decoding_settings(layout), digest_files(content))
        yield Step(result_file(run, measurement).parent, key, partial(build, measurement), format_1_key=old_key)
