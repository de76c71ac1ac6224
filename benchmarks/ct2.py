"""Times CTranslate2 on the weights of an ESPnet MT model. It needs `pip install ctranslate2`."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import ctranslate2
import numpy as np
import torch

from espnet_dropdim.data.subwords import load_bpe
from espnet_dropdim.support.config import read_yaml
from espnet_dropdim.support.files import read_table

END = "<sos/eos>"


def convert(config: dict, weights: Path, folder: str) -> None:
    state = {name: value.numpy() for name, value in torch.load(weights, map_location="cpu").items()}
    sizes = [config[f"{side}_conf"]["num_blocks"] for side in ("encoder", "decoder")]
    spec = ctranslate2.specs.TransformerSpec.from_config(sizes, config["encoder_conf"]["attention_heads"])

    def linear(target: object, *names: str) -> None:
        for part in ("weight", "bias"):
            setattr(target, part, np.concatenate([state[f"{name}.{part}"] for name in names]))

    def norm(target: object, name: str) -> None:
        target.gamma, target.beta = state[f"{name}.weight"], state[f"{name}.bias"]

    def attention(target: object, name: str, groups: list[str], norm_name: str) -> None:
        for layer, group in zip(target.linear, [*groups, "out"], strict=True):
            linear(layer, *(f"{name}.linear_{part}" for part in group.split()))
        norm(target.layer_norm, norm_name)

    width = config["encoder_conf"]["output_size"]
    angles = np.arange(1024)[:, None] * 1e4 ** (-np.arange(0, width, 2) / width)
    for side in ("encoder", "decoder"):
        stack = getattr(spec, side)
        stack.position_encodings.encodings = (
            np.stack([np.sin(angles), np.cos(angles)], 2).reshape(-1, width).astype("f")
        )
        norm(stack.layer_norm, f"{side}.after_norm")
        for number, layer in enumerate(stack.layer):
            name = f"{side}.{side}s.{number}"
            attention(layer.self_attention, f"{name}.self_attn", ["q k v"], f"{name}.norm1")
            if side == "decoder":
                attention(layer.attention, f"{name}.src_attn", ["q", "k v"], f"{name}.norm2")
            linear(layer.ffn.linear_0, f"{name}.feed_forward.w_1")
            linear(layer.ffn.linear_1, f"{name}.feed_forward.w_2")
            norm(layer.ffn.layer_norm, f"{name}.norm{3 if side == 'decoder' else 2}")
    spec.encoder.embeddings[0].weight = state["frontend.embed.0.weight"]
    spec.decoder.embeddings.weight = state["decoder.embed.0.weight"]
    linear(spec.decoder.projection, "decoder.output_layer")
    spec.register_source_vocabulary(config["src_token_list"])
    spec.register_target_vocabulary(config["token_list"])
    spec.config.bos_token = spec.config.eos_token = spec.config.decoder_start_token = END
    spec.config.layer_norm_epsilon = 1e-12
    spec.validate()
    spec.optimize()
    spec.save(folder)


def translate(
    exp: Path, bpe_model: Path, inputs: Path, precision: str, gpu: bool, ratio: float | None, clock: Callable[[], float]
) -> tuple[float, dict[str, str]]:
    """(seconds to load and decode, the texts by id). With a `ratio`, each output is that many times its input."""
    with tempfile.TemporaryDirectory() as folder:
        convert(read_yaml(exp / "config.yaml"), exp / "valid.acc.ave.pth", folder)
        started = clock()
        threads = int(os.environ.get("OMP_NUM_THREADS", torch.get_num_threads()))
        translator = ctranslate2.Translator(
            folder, "cuda" if gpu else "cpu", compute_type=precision, intra_threads=threads
        )
    bpe, groups, texts = load_bpe(bpe_model), {}, {}
    for key, text in read_table(inputs).items():
        tokens = [END, *bpe.encode(text, out_type=str)]
        groups.setdefault(int(ratio * len(tokens)) if ratio else 0, {})[key] = tokens
    for length, group in groups.items():
        limits = {"min_decoding_length": length, "max_decoding_length": length} if length else {}
        results = translator.translate_batch(list(group.values()), beam_size=10, max_batch_size=32, **limits)
        texts |= {key: bpe.decode_pieces(result.hypotheses[0]) for key, result in zip(group, results, strict=True)}
    return clock() - started, texts
