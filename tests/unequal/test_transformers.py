"""Documents in one row do not see each other in a real model."""

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

import fastshard as fs
from ragged import corpus, log_normal

transformers = pytest.importorskip("transformers")

DOCUMENTS = [np.random.default_rng(n).integers(1, 64, n + 1) for n in log_normal(14, 30, mean=2.3)]
FIELDS = {
    "input_ids": fs.Field(),
    "labels": fs.Field(first=-100, blank=-100),
    "position_ids": fs.Positions(),
    "cu_seq_lens_q": fs.Info("offsets"),
    "cu_seq_lens_k": fs.Info("offsets"),
    "max_length_q": fs.Info("longest"),
    "max_length_k": fs.Info("longest"),
}


def causal(query, key, value, **_):
    """As flash_attn_func, on (batch, positions, heads, features)."""
    heads_first = (each.transpose(1, 2) for each in (query, key, value))
    return scaled_dot_product_attention(*heads_first, is_causal=True).transpose(1, 2)


def causal_within(query, key, value, cu_seqlens_q, max_seqlen_q, **_):
    """As flash_attn_varlen_func."""
    lengths = cu_seqlens_q.diff().tolist()
    assert (cu_seqlens_q.dtype, max(lengths)) == (torch.int32, max_seqlen_q)
    return torch.cat(
        [causal(*parts)[0] for parts in zip(*(x[None].split(lengths, 1) for x in (query, key, value)))]
    )


@pytest.fixture(params=["sdpa", "eager", "flash"])
def model(request, monkeypatch):
    """Flash attention needs a GPU, so its two kernels are stood in for. The choice between them is real."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=64, initializer_range=0.5, use_cache=False, **sizes)
    model = transformers.LlamaForCausalLM(config)
    if request.param == "flash":
        kernels = (causal, causal_within, None, None, None), lambda **options: options
        target = "transformers.modeling_flash_attention_utils.lazy_import_flash_attention"
        monkeypatch.setattr(target, lambda *_, **__: kernels)
    config._attn_implementation_internal = request.param.replace("flash", "flash_attention_2")
    return model


@torch.no_grad()
def test_the_loss_of_a_batch_is_that_of_its_documents_one_by_one(model):
    alone = [
        model(ids, labels=ids).loss * (ids.numel() - 1) for ids in (torch.tensor(d)[None] for d in DOCUMENTS)
    ]
    wanted = sum(alone) / sum(len(each) - 1 for each in DOCUMENTS)
    dataset = corpus(DOCUMENTS, FIELDS)
    (packed,) = fs.DataLoader(fs.Packed(dataset, 48), 100, shuffle=True)
    assert len(packed["input_ids"]) > 1
    torch.testing.assert_close(model(**packed).loss, wanted)
    for side in ("left", "right"):
        (padded,) = fs.DataLoader(dataset, 100, batching=fs.Padded(side=side, multiple=8))
        torch.testing.assert_close(model(**padded).loss, wanted)
    assert not model(packed["input_ids"], labels=packed["labels"]).loss.isclose(wanted, rtol=1e-3)


def test_a_joined_batch_is_that_of_the_flattening_collator():
    collate = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=True)
    wanted = collate([{"input_ids": each.tolist()} for each in DOCUMENTS])
    (found,) = fs.DataLoader(corpus(DOCUMENTS, FIELDS), 100, batching=fs.Joined())
    found.update({name: found[name][None] for name in ("input_ids", "labels", "position_ids")})
    torch.testing.assert_close(found, dict(wanted))
    assert type(found["max_length_q"]) is type(wanted["max_length_q"]) is int
