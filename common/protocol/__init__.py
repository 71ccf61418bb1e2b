"""Posts and replies: their envelopes and encodings."""
