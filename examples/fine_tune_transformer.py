"""Fine-tune a pretrained transformer with a CRF on top, on a corpus in CoNLL's format.

pip install ".[torch,tagging]" transformers
python examples/fine_tune_transformer.py train.txt test.txt
"""

import argparse

import torch
from torch import nn
from torch.utils.data import DataLoader
from tqdm import tqdm
from transformers import AutoModel, AutoTokenizer, get_linear_schedule_with_warmup

from graphcore.fluid.layers import crf_allowed_transitions
from graphcore.tagging import chunk_f1, read_corpus
from graphcore.tagging.corpus import columns_of
from graphcore.torch import CRF


class Tagger(nn.Module):
    def __init__(self, model, names, scheme):
        super().__init__()
        self.names = names
        self.tokenizer = AutoTokenizer.from_pretrained(model, add_prefix_space=True)
        self.encoder = AutoModel.from_pretrained(model)
        self.scores = nn.Linear(self.encoder.config.hidden_size, len(names))
        self.crf = CRF(len(names), batch_first=True, allowed_transitions=crf_allowed_transitions(names, scheme))

    def emissions(self, sentences):
        """Each word piece's scores, and a mask of the words' first pieces, which are the only ones in the chain."""
        words = [[columns_of(token)[0] for token in sentence] for sentence in sentences]
        # A word of control characters has no pieces, and would get no tag.
        unknown = self.tokenizer.unk_token
        words = [[word if self.tokenizer.tokenize(word) else unknown for word in each] for each in words]
        pieces = self.tokenizer(words, is_split_into_words=True, padding=True, return_tensors="pt")
        mask = torch.zeros_like(pieces["input_ids"], dtype=torch.bool)
        for row, sentence in enumerate(words):
            mask[row, [pieces.word_to_tokens(row, word).start for word in range(len(sentence))]] = True
        device = self.encoder.device
        return self.scores(self.encoder(**pieces.to(device)).last_hidden_state), mask.to(device)

    def forward(self, sentences, paths):
        """The loss."""
        emissions, mask = self.emissions(sentences)
        tags = torch.zeros_like(mask, dtype=torch.int64)
        tags[mask] = tags.new_tensor([self.names.index(tag) for path in paths for tag in path])
        return -self.crf(emissions, tags, mask, reduction="token_mean")

    @torch.no_grad()
    def predict(self, sentences):
        return [[self.names[tag] for tag in path] for path in self.crf.decode(*self.emissions(sentences))]


def train(tagger, examples, epochs, batch_size):
    batches = DataLoader(examples, batch_size, shuffle=True, collate_fn=lambda pairs: list(zip(*pairs, strict=True)))
    # The new layers start from nothing, and so take larger steps.
    head = {"params": [*tagger.scores.parameters(), *tagger.crf.parameters()], "lr": 1e-2}
    optimizer = torch.optim.AdamW([{"params": tagger.encoder.parameters(), "lr": 2e-4}, head], fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, len(batches) // 10, epochs * len(batches))
    tagger.train()
    for epoch in range(1, epochs + 1):
        total = 0.0
        for sentences, paths in tqdm(batches, disable=None, leave=False):
            optimizer.zero_grad()
            (loss := tagger(sentences, paths)).backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch} loss {total / len(batches):.3f}")
    tagger.eval()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="on the Hub, or a folder")
    parser.add_argument("--scheme", default="IOB2", help="of the tags; only well-formed chunks are predicted")
    parser.add_argument("--sentences", type=int, help="use only so many of each file")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    torch.manual_seed(0)
    training, testing = read_corpus(args.train), read_corpus(args.test)
    names = sorted({tag for path in training.tags for tag in path})
    tagger = Tagger(args.model, names, args.scheme).to(args.device)
    train(tagger, list(zip(*training, strict=True))[: args.sentences], args.epochs, args.batch_size)
    batches = DataLoader(testing.sentences[: args.sentences], args.batch_size, collate_fn=list)
    predicted = [path for sentences in batches for path in tagger.predict(sentences)]
    print(f"f1 {100 * chunk_f1(testing.tags[: args.sentences], predicted):.2f}")


if __name__ == "__main__":
    main()
