"""A task that needs no download: put the spaces back into the manual that ships with Python."""

import re
from pydoc_data.topics import topics

from graphcore.tagging.corpus import Corpus, columns_of
from graphcore.tagging.sentences import Tag

PROSE = re.compile(r"""[A-Z][A-Za-z ,;()"-]{25,}\.""")  # a sentence, as opposed to code or a table


def python_manual() -> Corpus:
    """The manual's plain sentences, each once. The tokens are characters, tagged B if they begin a word."""
    text = " ".join(word for name in sorted(topics) for word in topics[name].split())
    sentences = dict.fromkeys(re.split(r"(?<=\.) (?=[A-Z])", text))  # topics repeat each other
    prose = [sentence.split() for sentence in sentences if PROSE.fullmatch(sentence)]
    tags: list[list[str | None]] = [["I" if at else "B" for word in each for at in range(len(word))] for each in prose]
    return Corpus([list("".join(words)) for words in prose], tags)


def samples(corpus: Corpus, predicted: list[list[Tag]], count: int = 4) -> str:
    """The first few sentences that fit on a line, as the tagger got them and as it spaced them."""
    short = [(sentence, tags) for sentence, tags in zip(corpus.sentences, predicted, strict=True) if len(tags) < 65]
    lines = []
    for sentence, tags in short[:count]:
        characters = [columns_of(token)[0] for token in sentence]
        spaced = [" " * (tag == "B") + character for character, tag in zip(characters, tags, strict=True)]
        lines.append(f"\n   {''.join(characters)}\n-> {''.join(spaced).lstrip()}\n")
    return "".join(lines)
