"""Train a BiLSTM-CRF tagger, score it, and tag new text with it. This is `graphcore tag` as a script: see --help."""

from graphcore.tagging.command.options import main

if __name__ == "__main__":
    main()
