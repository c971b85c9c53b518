"""Three workloads that are bound by dispatch, so that a profiler's cost shows in full."""

from collections.abc import Callable

import torch

Step = Callable[[], object]


def tiny() -> Step:
    left, right = torch.ones(4), torch.ones(4)

    def step() -> None:
        for _ in range(250):
            left.add(right).mul(right).view(2, 2).neg()

    return step


def train() -> Step:
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(64, 4, dim_feedforward=128, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, num_layers=4)
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(2, 8, 64)

    def step() -> None:
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def llama() -> Step:
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=256,
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=4,
        num_attention_heads=4,
        pad_token_id=0,
    )
    generate: Callable[..., object] = LlamaForCausalLM(config).eval().generate
    prompt = torch.randint(3, 256, (1, 8))
    mask = torch.ones_like(prompt)
    return lambda: generate(
        prompt, attention_mask=mask, min_new_tokens=16, max_new_tokens=16, do_sample=False
    )


WORKLOADS: dict[str, Callable[[], Step]] = {"tiny": tiny, "train": train, "llama": llama}
