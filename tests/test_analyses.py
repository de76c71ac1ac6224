"""The values that a study's analyses measure."""

import pytest
import torch
import yaml

from espnet_dropdim.inference.attention import attention_maps
from espnet_dropdim.inference.model import Model
from espnet_dropdim.inference.noise import switch_on
from espnet_dropdim.plugin import ESPNET_TASKS
from espnet_dropdim.support.files import read_table
from espnet_dropdim.tasks import MT

# isort: split
from espnet2.train.dataset import ESPnetDataset

TRIPLES = [("data/dev.en-de/text.lc.rm.en", "src_text", "text"), ("data/dev.en-de/text.lc.de", "text", "text")]


def test_attention_maps_and_entropies_are_those_of_espnets_own_layers(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(trained)
    exp = trained / "exp/mt_t"
    found = attention_maps(MT, exp / "valid.acc.ave.pth", TRIPLES, 0, 1000)

    config = yaml.safe_load((exp / "config.yaml").read_text()) | {"encoder": "transformer", "decoder": "transformer"}
    for side in ("encoder_conf", "decoder_conf"):
        del config[side]["after_residual"]
    (tmp_path / "stock.yaml").write_text(yaml.safe_dump(config))
    stock, args = ESPNET_TASKS["mt"].build_model_from_file(tmp_path / "stock.yaml", exp / "valid.acc.ave.pth")
    key = found["example"]["id"]
    item = ESPnetDataset(TRIPLES, ESPNET_TASKS["mt"].build_preprocess_fn(args, False))[key][1]
    batch = {name: torch.tensor(ids)[None] for name, ids in item.items()}
    stock.eval()(**batch, **{f"{name}_lengths": torch.tensor([len(ids)]) for name, ids in item.items()})

    row = list(read_table(trained / TRIPLES[0][0])).index(key)
    sites = {"encoder": stock.encoder.encoders[-1].self_attn, "encoder-decoder": stock.decoder.decoders[-1].src_attn}
    for name, site in sites.items():
        heads = site.attn[0].detach()
        torch.testing.assert_close(torch.tensor(found["maps"][name]), heads.mean(0), rtol=0, atol=2e-4)
        assert found["entropy"][name][row] == pytest.approx(-(heads * heads.log()).sum(-1).mean().item(), abs=1e-3)


def load(trained, spec=None):
    model = Model.load(MT, trained / "exp/mt_t/config.yaml", trained / "exp/mt_t/valid.acc.ave.pth")
    if spec:
        switch_on(spec, 1, model)
    return model


def test_noise_at_test_time_drops_its_share_of_dimensions_anew_for_each_input(trained):
    model, streams = load(trained, {"type": "dropdim_random", "rate": 0.3}), []
    model.network.encoder.after_norm.register_forward_pre_hook(lambda _, inputs: streams.append(inputs[0]))
    for _ in range(50):
        model.encode([torch.tensor([5, 9, 12, 7])])
    dropped = torch.stack(streams).flatten(1, -2) == 0  # (inputs, time, dim)
    assert (dropped == dropped[:, :1]).all() and len(dropped[:, 0].unique(dim=0)) == 50
    assert dropped.float().mean().item() == pytest.approx(0.3, abs=0.03)


def test_a_mask_at_test_time_holds_through_a_search(trained):
    """Step by step, the decoder then gives what it gives for the whole output at once."""
    tokens, outputs = torch.tensor([[3, 8, 6, 11]]), []
    for model in (load(trained), load(trained, {"type": "dropdim_random", "rate": 0.3})):
        decoder, memory = model.network.decoder, model.encode([torch.tensor([5, 9, 12, 7])])[0][None]
        lengths = torch.tensor([memory.size(1)])
        outputs.append(decoder(memory, lengths, tokens, torch.tensor([4]))[0])
        cache = decoder.start(memory, lengths)
        steps = [decoder.step(tokens[:, position, None], cache) for position in range(4)]
        torch.testing.assert_close(torch.cat(steps, 1), outputs[-1], rtol=1e-3, atol=1e-3)
    assert not torch.allclose(*outputs, atol=0.1)
