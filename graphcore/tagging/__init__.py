"""The parts of tag_sequences.py: reading corpora, features, models, training and scoring."""
