"""Causal language models, which write the text that they are judged on."""
