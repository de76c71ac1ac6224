"""Does speed cost quality? Trains one small Multi30k model with stock ESPnet in float32 and with our command.

    .venv/bin/python benchmarks/quality.py [--multi30k PATH] [--precisions auto bfloat16] [--ngpu 1]

Both start from the same weights and see the same batches, in another order and with other dropout masks.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import torch
import yaml
from speed import call
from tabulate import tabulate
from workloads import Workload, multi30k

from espnet_dropdim.espnet.arguments import parse_args
from espnet_dropdim.scoring.metrics import score
from espnet_dropdim.support.config import SHARE, merge, read_yaml
from espnet_dropdim.support.files import read_table, write_table
from espnet_dropdim.training.command import DropDimMTTask


def write_config(work: Workload, args: argparse.Namespace, seed: int) -> Path:
    files = {key: value for key, value in work.config(2, 1, None).items() if key.endswith(("_file", "_type", "_list"))}
    files |= dict.fromkeys(["bpemodel", "src_bpemodel"], str(work.tokens / "bpe.model"))
    valid = [work.folder / f"data/val.en-de/text.{case}" for case in ("lc.rm.en", "lc.de")]
    files["valid_data_path_and_name_and_type"] = [work.triple(valid[0]).split(","), [str(valid[1]), "text", "text"]]
    write_table(work.folder / "train_shape", dict(list(work.lengths.items())[: args.pairs]))
    write_table(work.folder / "valid_shape", {key: len(text.split()) for key, text in read_table(valid[0]).items()})
    small = {"num_blocks": 2}
    config = merge(
        read_yaml(SHARE / "conf/train/small_mt.yaml"), files | {"encoder_conf": small, "decoder_conf": small}
    )
    config = merge(config, {"model_conf": {"lsm_weight": 0.1, "report_bleu": False}, "batch_size": 64, "seed": seed})
    config |= {"encoder": "transformer", "decoder": "transformer", "max_epoch": args.epochs, "keep_nbest_models": 2}
    config |= {"scheduler_conf": {"warmup_steps": 200}, "use_matplotlib": False, "use_tensorboard": False}
    torch.manual_seed(seed)
    model = DropDimMTTask.build_model(parse_args(DropDimMTTask.get_parser(), [], config))
    torch.save(model.state_dict(), work.folder / "start.pth")
    del config["scaled_embed_init"]  # stock lacks it, so it comes in through the first weights
    (work.folder / "train.yaml").write_text(yaml.safe_dump(config | {"init_param": [str(work.folder / "start.pth")]}))
    return work.folder / "train.yaml"


def measure(work: Workload, config: Path, exp: Path, precision: str | None, ngpu: int) -> tuple[float, float]:
    """(best validation loss, test BLEU) of ours at this precision, or with None of stock."""
    command = ["espnet_dropdim.bin.mt_train", "--precision", precision] if precision else ["espnet2.bin.mt_train"]
    call(*command, "--config", config, "--output_dir", exp, "--ngpu", ngpu)
    stats = torch.load(exp / "checkpoint.pth", "cpu", weights_only=False)["reporter"]["stats"]
    flags = ["--config", SHARE / "conf/decode/mt.yaml", "--mt_model_file", exp / "valid.acc.ave.pth", "--ngpu", ngpu]
    flags += ["--data_path_and_name_and_type", work.triple(work.test[0]), "--output_dir", exp / "test"]
    call("espnet_dropdim.bin.mt_inference", *flags)
    texts = [list(read_table(path).values()) for path in (work.test[1], exp / "test/1best_recog/text")]
    return min(epoch["valid"]["loss"] for epoch in stats.values()), score("bleu", *texts)["score"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--multi30k", type=Path, help="the corpus; by default it is downloaded")
    parser.add_argument("--precisions", nargs="+", default=["auto"])
    for name, default in {"ngpu": 0, "first_seed": 1, "seeds": 3, "pairs": 8000, "epochs": 8}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    results: dict[str | None, list] = {precision: [] for precision in [None, *args.precisions]}
    with tempfile.TemporaryDirectory() as scratch:
        work = multi30k(Path(scratch), args.multi30k, 2000)
        for seed in range(args.first_seed, args.first_seed + args.seeds):
            config = write_config(work, args, seed)
            for precision, rows in results.items():
                rows.append(measure(work, config, work.folder / f"{precision}{seed}", precision, args.ngpu))
                print(f"seed {seed}, {precision or 'stock'}:", *(f"{x:.2f}" for x in rows[-1]), flush=True)
    table = [
        [name or "stock", *(f"{statistics.mean(x):.2f} ± {statistics.stdev(x):.2f}" for x in zip(*rows, strict=True))]
        for name, rows in results.items()
    ]
    print(tabulate(table, ["trainer", "validation loss", "test BLEU"], "github"))


if __name__ == "__main__":
    main()
