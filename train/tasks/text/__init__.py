"""Networks for text: language models, encoders, classifiers and taggers."""
