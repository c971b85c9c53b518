"""Trains a small transformer to predict the next token. It knows nothing of profilers:

opscope run --shapes --memory examples/transformer.py
"""

import torch
from torch import nn

VOCABULARY, WIDTH, LENGTH, BATCH, STEPS = 256, 128, 64, 8, 20


class LanguageModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0.0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, num_layers=2)
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.size(1))
        logits: torch.Tensor = self.head(self.encoder(self.embedding(tokens), mask, is_causal=True))
        return logits


def main() -> None:
    torch.manual_seed(0)
    model = LanguageModel()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for step in range(1, STEPS + 1):
        counting = (torch.randint(VOCABULARY, (BATCH, 1)) + torch.arange(LENGTH + 1)) % VOCABULARY
        logits = model(counting[:, :-1])
        loss = nn.functional.cross_entropy(logits.flatten(0, 1), counting[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 5 == 0:
            print(f"step {step:2}  loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
