# pyright: reportMissingImports=false
"""The PyTorch and transformers side of the text benchmarks."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rates import measure_rate
from torch import nn
from torch_device import DEVICE, FASTEST_DTYPE, autocast, disable_cudnn_attention

type IdRows = Sequence[Sequence[int]]
type TaggedSentence = tuple[list[str], list[str]]  # words and tags

MAX_BATCH_TOKENS = 2048 if DEVICE == "cpu" else 32_768
LEARNING_RATE = 5e-5
BATCHES_PER_LENGTH_GROUP = 50
IGNORED_LABEL = -100

disable_cudnn_attention()


def load_pretrained(source: str, class_suffix: str, **options: Any) -> tuple[Any, Any]:
    """Return the tokenizer and the model of `source`.

    Args:
        source: A Hub name or a directory.
        class_suffix: What follows "AutoModel" in the name of the transformers class.
        **options: Keywords of `from_pretrained`.
    """
    import transformers

    model = getattr(transformers, f"AutoModel{class_suffix}").from_pretrained(source, **options)
    return transformers.AutoTokenizer.from_pretrained(source), model.to(DEVICE)


def pad_rows(rows: IdRows, padding_value: int = 0) -> torch.Tensor:
    """Return `rows` as one tensor on the device, padded on the right with `padding_value`."""
    tensors = [torch.tensor(row) for row in rows]
    padded = nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=padding_value)
    return padded.to(DEVICE)


def create_model_inputs(token_ids: IdRows, indices: Sequence[int]) -> dict[str, torch.Tensor]:
    """Return the rows of `token_ids` at `indices`, as the keywords of a model with padding id 0."""
    input_ids = pad_rows([token_ids[index] for index in indices])
    return {"input_ids": input_ids, "attention_mask": input_ids != 0}


def iter_inference_batches(token_ids: IdRows) -> Iterator[list[int]]:
    """Yield indices of `token_ids`, longest first, in batches of up to `MAX_BATCH_TOKENS`."""
    order = sorted(range(len(token_ids)), key=lambda index: -len(token_ids[index]))
    while order:
        batch_size = max(1, MAX_BATCH_TOKENS // len(token_ids[order[0]]))
        yield order[:batch_size]
        order = order[batch_size:]


def sample_epoch_batches(token_ids: IdRows, batch_size: int) -> list[list[int]]:
    """Return shuffled batches of indices of `token_ids`, each with rows of similar length."""
    order = []
    for group in torch.randperm(len(token_ids)).split(BATCHES_PER_LENGTH_GROUP * batch_size):
        order += sorted(group.tolist(), key=lambda index: len(token_ids[index]))
    batches = [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
    return [batches[index] for index in torch.randperm(len(batches))]


def finetune_model(
    model: Any, token_ids: IdRows, labels: IdRows, epochs: int, batch_size: int
) -> None:
    """Train and save `model` with AdamW, a warmup over a tenth of the steps, and linear decay."""
    batches = []
    for _ in range(epochs):
        batches += sample_epoch_batches(token_ids, batch_size)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=0.01, fused=True)
    model.train()
    for step, indices in enumerate(batches):
        progress = (step + 1) / (len(batches) + 1)
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * min(progress / 0.1, (1 - progress) / 0.9)
        targets = pad_rows([labels[index] for index in indices], IGNORED_LABEL)
        with autocast(tuned=True):
            loss = model(**create_model_inputs(token_ids, indices), labels=targets).loss
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
    with tempfile.TemporaryDirectory() as output_directory:
        model.save_pretrained(output_directory)


@torch.inference_mode()
def predict_classes(model: Any, token_ids: IdRows) -> list[Any]:
    """Return the most probable class of each row of `token_ids`, or of each of its tokens."""
    model = model.eval().to(FASTEST_DTYPE)
    predictions = {}
    for indices in iter_inference_batches(token_ids):
        logits = model(**create_model_inputs(token_ids, indices)).logits
        predictions.update(zip(indices, logits.argmax(-1).tolist(), strict=True))
    return [predictions[index] for index in range(len(token_ids))]


def finetune_classifier(
    source: str, train: str, test: str, epochs: int, seed: int
) -> dict[str, float]:
    """Fine-tune `source` in batches of 32. A line of `train` or `test` is "LABEL TEXT"."""
    torch.manual_seed(seed)
    tokenizer, model = load_pretrained(source, "ForSequenceClassification")

    def read_examples(path: str) -> tuple[IdRows, IdRows]:
        lines = Path(path).read_text("utf-8").splitlines()
        labels = [[int(line[0])] for line in lines]
        return tokenizer([line[2:] for line in lines]).input_ids, labels

    token_ids, labels = read_examples(train)
    finetune_model(model, token_ids, labels, epochs, 32)
    token_ids, labels = read_examples(test)
    return {"accuracy": float(np.mean(np.ravel(labels) == predict_classes(model, token_ids)))}


def finetune_tagger(
    source: str, train: str, test: str, epochs: int, batch_size: int, seed: int
) -> dict[str, list[list[str]]]:
    """Fine-tune `source`, and return its tags for `test`. Both files are JSON of (words, tags)."""
    torch.manual_seed(seed)
    train_sentences = json.loads(Path(train).read_bytes())
    test_sentences = json.loads(Path(test).read_bytes())
    tag_names = sorted({tag for _, tags in train_sentences for tag in tags})
    tokenizer, model = load_pretrained(source, "ForTokenClassification", num_labels=len(tag_names))

    def encode_sentences(sentences: list[TaggedSentence]) -> tuple[IdRows, list[dict[int, int]]]:
        """Also return, for each sentence, the position of each word's first token."""
        encoding = tokenizer([words for words, _ in sentences], is_split_into_words=True)
        word_starts = [{} for _ in sentences]
        for sentence_index, starts in enumerate(word_starts):
            for position, word_index in enumerate(encoding.word_ids(sentence_index)):
                if word_index is not None:
                    starts.setdefault(word_index, position)
        return encoding.input_ids, word_starts

    token_ids, word_starts = encode_sentences(train_sentences)
    labels = [[IGNORED_LABEL] * len(row) for row in token_ids]
    for row, starts, (_, tags) in zip(labels, word_starts, train_sentences, strict=True):
        for word_index, position in starts.items():
            row[position] = tag_names.index(tags[word_index])
    finetune_model(model, token_ids, labels, epochs, batch_size)

    token_ids, word_starts = encode_sentences(test_sentences)
    predictions = predict_classes(model, token_ids)
    predicted_tags = []
    for row, starts, (words, _) in zip(predictions, word_starts, test_sentences, strict=True):
        tags = ["O"] * len(words)  # a word can have no token
        for word_index, position in starts.items():
            tags[word_index] = tag_names[row[position]]
        predicted_tags.append(tags)
    return {"tags": predicted_tags}


def predict_labels(source: str, texts: str, out: str) -> dict[str, float]:
    """Write to `out` the label that `source` predicts for each line of the file `texts`."""
    tokenizer, model = load_pretrained(source, "ForSequenceClassification")
    token_ids = tokenizer(Path(texts).read_text("utf-8").splitlines(), truncation=True).input_ids
    labels = [model.config.id2label[index] for index in predict_classes(model, token_ids)]
    Path(out).write_text("\n".join(labels))
    return {}


@torch.inference_mode()
def embed_texts(source: str, texts: str, out: str) -> dict[str, float]:
    """Save to `out` the normalized mean of the last layer for each line of the file `texts`.

    That is what sentence-transformers computes for `source`.
    """
    tokenizer, model = load_pretrained(source, "", dtype=FASTEST_DTYPE)
    token_ids = tokenizer(Path(texts).read_text("utf-8").splitlines(), truncation=True).input_ids
    vectors = np.empty((len(token_ids), model.config.hidden_size), np.float32)
    for indices in iter_inference_batches(token_ids):
        inputs = create_model_inputs(token_ids, indices)
        hidden = model(**inputs).last_hidden_state.float()
        sums = (hidden * inputs["attention_mask"][..., None]).sum(1)
        vectors[indices] = nn.functional.normalize(sums).cpu().numpy()
    np.save(out, vectors)
    return {}


@torch.inference_mode()
def write_references(
    source: str, class_suffix: str, texts: list[str | list[str]], out: str
) -> dict[str, float]:
    """Save to `out` the token ids, all hidden states and any logits of `source`, in float32.

    Each of `texts`, which may be a pair, runs in a batch of its own.
    """
    tokenizer, model = load_pretrained(source, class_suffix, dtype=torch.float32)
    tensors = {}
    for index, text in enumerate(texts):
        segments = [text] if isinstance(text, str) else text
        inputs = tokenizer(*segments, return_tensors="pt")
        if model.config.model_type == "distilbert":
            inputs.pop("token_type_ids", None)
        outputs = model.eval()(**inputs.to(DEVICE), output_hidden_states=True)
        tensors[f"ids{index}"] = inputs["input_ids"][0]
        tensors[f"hidden{index}"] = torch.cat(outputs.hidden_states)
        if class_suffix:
            tensors[f"logits{index}"] = outputs.logits[0]
    np.savez(out, **{name: tensor.cpu().numpy() for name, tensor in tensors.items()})
    return {}


def measure_lstm_step(width: int, repeats: int, tuned: bool) -> dict[str, float]:
    """Time SGD on two LSTM layers of `width`, with dropout, carried state and clipping."""
    vocabulary_size = 10_000
    embedding = nn.Embedding(vocabulary_size, width)
    lstm = nn.LSTM(width, width, 2, dropout=0.5)
    dropout = nn.Dropout(0.5)
    head = nn.Linear(width, vocabulary_size)
    parameters = list(nn.ModuleList([embedding, lstm, head]).to(DEVICE).parameters())
    optimizer = torch.optim.SGD(parameters, 0.1, fused=tuned)
    tokens = torch.randint(vocabulary_size, (36, 20), device=DEVICE)
    inputs, targets = tokens[:-1], tokens[1:].flatten()
    state = None

    def run_step(_: int) -> None:
        nonlocal state
        with autocast(tuned):
            outputs, state = lstm(dropout(embedding(inputs)), state)
            loss = nn.functional.cross_entropy(head(dropout(outputs)).flatten(0, 1), targets)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 0.25, foreach=tuned)
        optimizer.step()
        state = tuple(tensor.detach() for tensor in state)
        loss.item()  # waits for the device

    return measure_rate(run_step, len(targets), repeats)
