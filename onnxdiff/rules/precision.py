"""Rules for lossy encodings."""
