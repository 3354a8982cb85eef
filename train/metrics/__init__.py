"""Target encodings, metrics, calibration and model selection, in NumPy."""

# A flat dictionary, as in `metrics.json`. A per-class key has the form "recall/CLASS".
Metrics = dict[str, float]
