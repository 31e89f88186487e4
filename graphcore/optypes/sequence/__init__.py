"""Sequences: their rows, recurrences, the CRF and CTC."""
