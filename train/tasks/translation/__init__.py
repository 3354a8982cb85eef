"""Translators: training, decoding, scoring and reranking."""
