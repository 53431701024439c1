"""Checking each sentence of an answer against evidence: passages, samples and earlier sentences."""
