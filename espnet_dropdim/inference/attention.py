"""The last layers' attention: how concentrated it is, and one map to look at."""

from pathlib import Path
from typing import Any

import torch
from espnet2.train.dataset import ESPnetDataset
from torch import Tensor

from espnet_dropdim.espnet.tasks import espnet_task
from espnet_dropdim.experiment.folder import Experiment
from espnet_dropdim.inference.model import Model
from espnet_dropdim.nets.transformer.attention import Attention
from espnet_dropdim.support.devices import prepare_device
from espnet_dropdim.support.errors import UserError
from espnet_dropdim.tasks import Task


@torch.no_grad()
def attention_maps(task: Task, weights: Path, triples: list[Any], ngpu: int, utterances: int) -> dict[str, Any]:
    """For each site, each utterance's entropy in nats, averaged over heads and queries, with the reference fed.

    The example, the mean of the heads, is of the utterance of median length, so it is the same for every model.
    """
    model = Model.load(task, Experiment(weights.parent).config_file, weights, prepare_device(min(ngpu, 1)))
    network, seen = model.network, {}
    layers = getattr(network.encoder, "encoders", [None])[-1], getattr(network.decoder, "decoders", [None])[-1]
    sites = {"encoder": getattr(layers[0], "self_attn", None), "encoder-decoder": getattr(layers[1], "src_attn", None)}
    for name, site in sites.items():
        if not isinstance(site, Attention):
            raise UserError("attention maps need a Transformer encoder and decoder")

        def keep(module: Any, inputs: tuple, name: str = name) -> None:
            seen[name] = module.weights(*inputs)[0]

        site.register_forward_pre_hook(keep)

    dataset = ESPnetDataset(triples, espnet_task(task.name).build_preprocess_fn(model.args, False))
    keys = list(dataset)
    items = [dataset[key] for key in keys[:: -(-len(keys) // utterances)]]
    example = sorted(items, key=lambda item: len(item[1][task.input_name]))[len(items) // 2][0]
    result: dict[str, Any] = {"entropy": {name: [] for name in sites}}
    for key, item in items:
        memory: Tensor = model.encode([torch.tensor(item[task.input_name])])[0].unsqueeze(0)
        tokens = torch.tensor([[network.sos, *item["text"]]], device=memory.device)
        network.decoder(memory, tokens.new_tensor([memory.size(1)]), tokens, tokens.new_tensor([tokens.size(1)]))
        for name, heads in seen.items():
            result["entropy"][name].append(torch.special.entr(heads).sum(-1).mean().item())
        if key == example:
            result["example"] = {"id": key, "tokens": [network.token_list[i] for i in [*item["text"], network.eos]]}
            result["maps"] = {name: heads.mean(0).double().round(decimals=4).tolist() for name, heads in seen.items()}
    return result
