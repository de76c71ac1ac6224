"""Multi30k image descriptions (Elliott et al. 2016), task 1."""

from espnet_dropdim.data.corpora.parallel_text import read_parallel_text
from espnet_dropdim.data.corpora.records import Corpus, Download, Sets, Source

SETS = ("train", "val", "test_2016_flickr")


def read(source: Source) -> Sets:
    folder, langs = source.root / "data/task1/raw", (source.src_lang, source.tgt_lang)
    suffix = "" if (folder / f"train.{source.tgt_lang}").exists() else ".gz"
    return {
        name: read_parallel_text(name, [folder / f"{name}.{lang}{suffix}" for lang in langs], source) for name in SETS
    }


MULTI30K = Corpus(
    read,
    marker="data/task1/raw/train.{tgt}*",
    valid="val",
    archives=["multi30k*.tar.gz"],
    language_pairs=True,
    help="Multi30k is at https://github.com/multi30k/dataset. Give a clone or an archive of it, "
    "with data/task1/raw/{{train,val,test_2016_flickr}}.{{{src},{tgt}}}.gz",
    download=Download(
        "https://github.com/multi30k/dataset/archive/HEAD.tar.gz",
        [f"data/task1/raw/{name}.{lang}.gz" for name in SETS for lang in ("en", "de", "fr")],
        "b57dc62566f280dd9303fcc00f995add08d3f72bd46d98536c0d2a991ea74d17",
    ),
)
