"""`espnet-dropdim doctor`: checks versions, GPU kernels, Slurm and a corpus, and changes nothing."""

import importlib.metadata
import importlib.util
import platform
import shutil
import tempfile
from pathlib import Path

from espnet_dropdim.data.corpora import CORPORA, TEXT_CORPORA
from espnet_dropdim.data.corpora.archives import unpack_without_audio
from espnet_dropdim.data.corpora.check import read_and_check
from espnet_dropdim.data.corpora.locate import check_language, find_archives, find_root
from espnet_dropdim.data.corpora.records import Corpus, Measured, Source
from espnet_dropdim.launch.cluster import Cluster, describe
from espnet_dropdim.recipe.recipes import read_recipe, recipe_names
from espnet_dropdim.support.errors import UserError

PACKAGES = ("espnet_dropdim", "espnet", "torch", "typeguard", "numpy", "sacrebleu")


def versions() -> str:
    packages = (f"{name} {importlib.metadata.version(name)}" for name in PACKAGES)
    return ", ".join([f"Python {platform.python_version()}", *packages])


def check_torchaudio() -> bool:
    """ESPnet imports it, and it loads only beside a torch of the same CUDA version."""
    import torch

    try:
        if importlib.util.find_spec("torchaudio"):
            importlib.import_module("torchaudio")
    except (ImportError, OSError, RuntimeError) as error:
        build = f"cu{torch.version.cuda.replace('.', '')}" if torch.version.cuda else "cpu"
        wanted = f"torchaudio=={importlib.metadata.version('torchaudio').partition('+')[0]}+{build}"
        print(f"torchaudio does not load beside torch {torch.__version__}: {error}")
        print(f"  Install {wanted} from where that torch came from")
        return False
    return True


def check_gpus() -> bool:
    """Whether torch has kernels for each card here. Without a card, it says what the build would run on."""
    import torch

    from espnet_dropdim.support.devices import V100_ADVICE, gpu_problem, has_kernels
    from espnet_dropdim.support.precision import choose_precision

    if not torch.cuda.is_available():
        builds = (torch.version.cuda and torch._C._cuda_getArchFlags()) or ""
        unseen = (
            "; nvidia-smi is here, so check the driver and CUDA_VISIBLE_DEVICES" if shutil.which("nvidia-smi") else ""
        )
        print(f"GPU: torch sees none{unseen}. This build has kernels for: {builds or 'no GPU'}")
        if not has_kernels((7, 0), builds):
            print(f"  It will not run on a V100: {V100_ADVICE}")
        return True
    problems = [gpu_problem(index) for index in range(torch.cuda.device_count())]
    for index, problem in enumerate(problems):
        precision = str(choose_precision("auto", torch.device("cuda", index))).removeprefix("torch.")
        print(f"GPU {index}, {torch.cuda.get_device_name(index)}: {problem or f'ready, and trains in {precision}'}")
    return not any(problems)


def check_slurm(path: Path | None) -> bool:
    if path is None and not shutil.which("sbatch"):
        print("Slurm: not on this machine")
        return True
    cluster = Cluster(path)
    try:
        for kind, resources in (("training", cluster.training), ("data", cluster.data)):
            has = describe(resources.partition)
            name = resources.partition or "the default partition"
            gpus = "GPUs" if has.has_gpus else "no GPUs"
            print(f"Slurm: {kind} jobs go to {name}, with up to {has.cpus} CPUs a node and {gpus}")
    except UserError as error:
        print(f"Slurm: {error}")
        return path is None and not (cluster.training.partition or cluster.training.account)  # Slurm may be unused
    return True


def _languages(name: str, src: str | None, tgt: str | None) -> tuple[str, str]:
    data = read_recipe(next(recipe for recipe in recipe_names() if recipe.startswith(f"{name}/"))).data
    return src or data.src_lang, tgt or data.tgt_lang


def check_corpus(path: Path, src: str | None, tgt: str | None, measured: Measured | None = None) -> bool:
    """Print the sets and problems of whichever corpus lies at `path`. Returns whether it is fit to use.

    `measured` stands in for the audio of an archive, which is not kept.
    """
    measured = measured or {}
    if not path.exists():
        raise UserError(f"--corpus {path} does not exist")
    known = {name: _languages(name, src, tgt) for name, corpus in CORPORA.items() if not corpus.generate}
    for name, langs in known.items():
        corpus = CORPORA[name]
        if corpus.marker and (root := find_root(corpus, path, *langs)):
            return _report(name, corpus, Source(root, *langs, measured=measured))
    for name in ("ptb", "wikitext2"):
        if root := find_root(TEXT_CORPORA[name], path, "en", "en"):
            return _report(name, TEXT_CORPORA[name], Source(root, "en", "en"))
    for name, langs in known.items():
        check_language(CORPORA[name], path, *langs)
    archives = [a for name, langs in known.items() for a in find_archives(CORPORA[name], path, *langs)]
    if archives:
        with tempfile.TemporaryDirectory() as scratch:
            measured = unpack_without_audio(list(dict.fromkeys(archives)), Path(scratch))
            return check_corpus(Path(scratch), src, tgt, measured)
    root = find_root(CORPORA["custom"], path, *known["custom"]) or path
    return _report("custom", CORPORA["custom"], Source(root, *known["custom"], measured=measured))


def _report(name: str, corpus: Corpus, source: Source) -> bool:
    checked = read_and_check(corpus, source)
    print(f"{name} corpus in {source.root}")
    print(checked.report())
    problems = checked.problems + checked.audio_problems
    print(f"{len(problems) or 'no'} problem{'s' * (len(problems) != 1)}", *problems, sep="\n  ")
    return not problems
