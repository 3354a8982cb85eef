"""The explanations of text networks and translators."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from ...train.report.page import Block, Gallery, HeatMap, HighlightedText, Picture, Section
from ...train.report.texts import create_alignment_map
from ...train.tasks.predictor import RawInputs
from ...train.tasks.text.encoder import TextEncoder
from ...train.tasks.text.network import TextNetwork
from ...train.tasks.translation.predictor import TextTranslator
from . import tokens
from .explanation import ExplainOptions, Explanation, limit_inputs
from .hooks import find_attention_blocks
from .rendering import render_grayscale

MAX_HEAT_MAP_TOKENS = 40  # longer attention matrices are rendered as unlabeled images
MAX_TITLE_LENGTH = 120


def explain_texts(model: TextNetwork, inputs: RawInputs, options: ExplainOptions) -> Explanation:
    """Return the integrated gradients and self-attention of `model` on `inputs`, by `options`."""
    block_count = len(find_attention_blocks(model.module))
    applicable_methods = []
    if model.card.task == "classification":
        applicable_methods.append("integrated-gradients")
    if block_count:
        applicable_methods.append("attention")
    methods = options.select_methods(applicable_methods)
    options.select_layer(_create_block_names(block_count))
    if isinstance(model, TextEncoder):  # it also reads pairs, CoNLL and directories
        texts = model.read_inputs(inputs, **options.reading)
    else:
        texts = options.read_lines(inputs)

    compute_attributions = tokens.compile_integrated_gradients(model)
    compute_attention = tokens.compile_self_attention(model)
    explanation = Explanation()
    for index, text in enumerate(limit_inputs([text for text in texts if not text.is_blank])):
        tokenized = tokens.tokenize_text(model, text)
        explanation.arrays[f"tokens/{index}"] = np.array(tokenized.tokens)
        blocks: list[Block] = []
        if "integrated-gradients" in methods:
            probabilities = next(model.iter_predictions([text])).probabilities
            assert probabilities is not None  # the text is not blank
            label = options.select_label_index(model.labels, int(probabilities.argmax()))
            values, logit_change = compute_attributions(tokenized, label)
            explanation.arrays[f"integrated-gradients/{index}"] = values
            blocks += [
                f"Why {model.labels[label]} ({probabilities[label]:.1%})? Green raises its logit, "
                f"and pink lowers it. The integrated gradients sum to {values.sum():.3f}, and the "
                f"logit is {logit_change:.3f} above the baseline's.",
                HighlightedText(tokenized.tokens, (values / (np.abs(values).max() or 1)).tolist()),
            ]
        if "attention" in methods:
            weights = compute_attention(tokenized)
            explanation.arrays[f"attention/{index}"] = weights
            blocks += _render_attention(weights, tokenized.tokens, tokenized.tokens, options)
        explanation.sections.append(Section(" | ".join(text.texts)[:MAX_TITLE_LENGTH], blocks))
    return explanation


def explain_translations(
    model: TextTranslator, inputs: RawInputs, options: ExplainOptions
) -> Explanation:
    """Return the alignment of each of `inputs` with its translation by `model` and `options`."""
    options.select_methods(["alignment"])
    lines = [text.texts[0] for text in options.read_lines(inputs)]
    explanation = Explanation()
    for index, line in enumerate(limit_inputs([line for line in lines if line.strip()])):
        alignment = model.alignment(line, None, **options.decoding)
        explanation.arrays |= {
            f"source/{index}": np.array(alignment.source),
            f"target/{index}": np.array(alignment.target),
            f"alignment/{index}": alignment.weights,
        }
        heat_map = create_alignment_map(alignment)
        blocks: list[Block] = ["".join(alignment.target).strip(), heat_map]
        if options.layer:
            blocks += _render_attention(alignment.weights, heat_map.rows, heat_map.columns, options)
        explanation.sections.append(Section(line[:MAX_TITLE_LENGTH], blocks))
    return explanation


def _create_block_names(block_count: int) -> list[str]:
    return [f"block{number}" for number in range(1, block_count + 1)]


def _render_attention(
    weights: Float[np.ndarray, "layers heads queries keys"],
    queries: Sequence[str],
    keys: Sequence[str],
    options: ExplainOptions,
) -> list[Block]:
    """Return page blocks with each head of the requested layer, by default the last."""
    layers = _create_block_names(len(weights))
    layer = options.select_layer(layers, layers[-1])
    heads = {f"Head {index}": head for index, head in enumerate(weights[layers.index(layer)])}
    lead = f"Attention in {layer}, from rows to columns:"
    if max(len(queries), len(keys)) > MAX_HEAT_MAP_TOKENS:
        pictures = [Picture(render_grayscale(head), caption) for caption, head in heads.items()]
        return [lead, Gallery(pictures, 240)]
    heat_maps = [HeatMap(queries, keys, head, caption=caption) for caption, head in heads.items()]
    return [lead, *heat_maps]
