"""Choosing a tokenizer for the training text, and learning its vocabulary."""

from collections import Counter
from itertools import chain

from ....models.registry import TEXT_MODELS, get_model_spec
from ...common.errors import ExemplaxError, format_count
from ...common.progress import log_info
from ...config.settings import Settings, TokenizerKind, with_defaults
from ...data.text.corpus import Vocabulary
from ...data.text.lexicon import Lexicon, TokenizerInputs, WordList, count_words
from ...data.text.subwords import Subwords
from ...data.text.tokenization import LINE_END, Tokenizer, detect_tokenizer_kind
from ...data.text.unspaced import UNSPACED_RANGES, collect_unspaced_words, is_unsegmented
from ..vectors.tables import VectorTables
from .initialization import LoadedSource

MAX_PRETRAINED_WORDS = 30_000  # the source's most frequent, added to those in the training text
MAX_WORDPIECE_RUN = 50  # characters; WordPiece maps a word of over 100 to [UNK]
_TOKENIZER_DESCRIPTIONS = {
    "whitespace": "at white space",
    "words": "into words and punctuation",
    "unspaced": "into words, punctuation and the characters of scripts without spaces",
}


def learn_lexicon(
    settings: Settings,
    texts: TokenizerInputs,
    valid_texts: TokenizerInputs,
    source: LoadedSource | None,
) -> tuple[Settings, Lexicon]:
    """Return `settings` with the tokenizer resolved, and a vocabulary learned from `texts`.

    `valid_texts` only measure the out-of-vocabulary rate. `source` supplies the embeddings, if
    anything does.
    """
    assert settings.model
    is_transformer = get_model_spec(settings.model).is_transformer
    has_character_cnn = "highways" in TEXT_MODELS[settings.model].options
    if isinstance(source, VectorTables):
        settings = with_defaults(settings, lowercase=source.is_uncased, dim=source.inputs.shape[1])
    elif source and isinstance(source.lexicon, WordList):
        settings = with_defaults(settings, lowercase=source.lexicon.tokenizer.lowercase)
    settings = with_defaults(
        settings,
        tokenizer="subword" if is_transformer else select_word_tokenizer(texts),
        lowercase=settings.task == "classification",
    )
    if settings.tokenizer == "subword":
        if source or has_character_cnn:
            raise ExemplaxError(
                "Word vectors and character-level models need whole words; got "
                "tokenizer='subword'. Drop --tokenizer."
            )
        settings = with_defaults(settings, vocabulary_size=8000)
        return settings, _learn_subwords(settings, texts)
    if settings.task == "masked-lm":
        raise ExemplaxError(
            f"A masked language model needs subwords; got tokenizer={settings.tokenizer!r}. "
            "Drop --tokenizer."
        )
    vectors_vocabulary = source.vocabulary if isinstance(source, VectorTables) else None
    return _learn_words(settings, texts, valid_texts, vectors_vocabulary)


def select_word_tokenizer(texts: TokenizerInputs) -> TokenizerKind:
    """Return the kind of `Tokenizer` that suits the script and the punctuation of `texts`."""
    lines = [text for text in texts if isinstance(text, str)]
    if not lines:
        return "whitespace"
    if is_unsegmented(lines):
        return "unspaced"
    return detect_tokenizer_kind(LINE_END.join(lines[:2000]))


def _learn_subwords(settings: Settings, texts: TokenizerInputs) -> Subwords:
    size, lowercase = settings.vocabulary_size or 0, bool(settings.lowercase)
    if settings.task == "lm":
        lexicon = Subwords.train_byte_pairs(texts, size, lowercase)
    else:
        lexicon = Subwords.train_wordpiece(texts, size, lowercase)
        if select_word_tokenizer(texts) == "unspaced":
            lexicon = _limit_run_length(lexicon)
    log_info(f"Vocabulary: {lexicon.size:,} subwords, learned from the training text.")
    return lexicon


def _limit_run_length(lexicon: Subwords) -> Subwords:
    """Return `lexicon` with unspaced text split every `MAX_WORDPIECE_RUN` characters."""
    pattern = {"Regex": f"[{UNSPACED_RANGES}]{{{MAX_WORDPIECE_RUN}}}"}
    split = {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False}
    steps = {"type": "Sequence", "pretokenizers": [lexicon.description["pre_tokenizer"], split]}
    return Subwords(lexicon.description | {"pre_tokenizer": steps}, lexicon.special_tokens)


def _learn_words(
    settings: Settings,
    texts: TokenizerInputs,
    valid_texts: TokenizerInputs,
    vectors_vocabulary: Vocabulary | None,
) -> tuple[Settings, WordList]:
    tokenizer = Tokenizer(settings.tokenizer or "words", bool(settings.lowercase), punctuation=True)
    counts = count_words(texts, tokenizer)
    settings = with_defaults(
        settings,
        # Rare words train the embedding of <unk>, unless the text already contains that token.
        min_count=1 if "<unk>" in counts or counts.total() < 10_000 else 2,
        vocabulary_size=20_000 if settings.task == "lm" else 100_000,
    )
    min_count = settings.min_count or 1
    frequent_words = [word for word, count in counts.most_common() if count >= min_count]
    words = WordList(tokenizer, frequent_words).words[: settings.vocabulary_size]
    if vectors_vocabulary:
        shared_words = filter(vectors_vocabulary.index.__contains__, counts)
        words += chain(shared_words, vectors_vocabulary.words[:MAX_PRETRAINED_WORDS])
    is_presegmented = (
        tokenizer.kind != "unspaced"
        and bool(collect_unspaced_words(words))
        and select_word_tokenizer(texts) != "unspaced"
    )
    lexicon = WordList(tokenizer, words, segments_input=is_presegmented)
    if lexicon.size < 3:
        raise ExemplaxError(
            f"No word occurs min_count={min_count} times. Lower --min-count, or give more text."
        )

    rates = f"{_compute_unknown_rate(counts, lexicon):.1%} of the training tokens"
    if valid_counts := count_words(valid_texts, tokenizer):
        rates += f" and {_compute_unknown_rate(valid_counts, lexicon):.1%} of the validation tokens"
    log_info(
        f"Vocabulary: {format_count(lexicon.size, lexicon.unit)}, "
        f"split {_TOKENIZER_DESCRIPTIONS[tokenizer.kind]}. "
        f"Out of vocabulary, and read as <unk>: {rates}."
    )
    return settings, lexicon


def _compute_unknown_rate(counts: Counter[str], lexicon: WordList) -> float:
    unknown_count = sum(count for word, count in counts.items() if word not in lexicon.index)
    return unknown_count / counts.total()
