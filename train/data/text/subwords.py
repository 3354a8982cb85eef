"""Subword tokenizers, run by `tokenizers`: WordPiece, byte-level BPE and T5's unigram model."""

import json
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np
import regex
import tokenizers

from ..ragged import RaggedArray
from .lexicon import TEXTS_PER_BATCH, EncodedTexts, TokenizerInputs, count_words
from .merges import learn_merges
from .special_tokens import SPECIAL_TOKENS_FILE, SpecialTokens
from .tokenization import Tokenizer
from .tokenizer_json import JsonObject, serialize_standalone_tokenizer

MAX_WORD_LENGTH = 100  # characters
BERT_SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
END_OF_TEXT = "<|endoftext|>"

# GPT-2 represents each byte by one printable character.
_PRINTABLE_BYTES = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHER_BYTES = sorted(set(range(256)) - set(_PRINTABLE_BYTES))
_BYTE_CHARACTERS = {byte: chr(byte) for byte in _PRINTABLE_BYTES}
_BYTE_CHARACTERS |= {byte: chr(256 + index) for index, byte in enumerate(_OTHER_BYTES)}
BYTE_LEVEL_NEWLINE = _BYTE_CHARACTERS[ord("\n")]

# The character classes of BertPreTokenizer and BertNormalizer.
_PUNCTUATION = r"\p{P}!-/:-@\[-`{-~"
_IDEOGRAPHS = (
    r"\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002a6df\U0002a700-\U0002b81f"
    r"\U0002b920-\U0002ceaf\U0002f800-\U0002fa1f"
)
_REMOVED_CHARACTERS = r"\p{Cc}\p{Cf}\p{Co}\ufffd"


class Subwords:
    """A subword `Lexicon`.

    Attributes:
        description: The content of its tokenizer.json, without padding or truncation.
        special_tokens: The token ids by role.
        unknown: The id that a unigram model, such as T5's, gives a character that it lacks.
    """

    FILE = "tokenizer.json"
    unit = "subword"

    def __init__(self, description: JsonObject, special_tokens: SpecialTokens) -> None:
        """`description` is the content of a tokenizer.json, and `special_tokens` are its ids."""
        self.description = description | {"padding": None, "truncation": None}
        self._tokenizer = parse_tokenizer(self.description).compile()
        self.size = self._tokenizer.get_vocab_size()
        self.special_tokens = special_tokens
        self.start = special_tokens.start
        self.end = special_tokens.end
        self._unknown_token: str | None = description["model"].get("unk_token")
        self.unknown: int | None = description["model"].get("unk_id")

    @classmethod
    def with_default_tokens(cls, description: JsonObject) -> Subwords:
        """Return the tokenizer `description`, with the special tokens that format 1 implies.

        This is for vocabularies that are learned here, and for models that were saved without
        special_tokens.json, which were trained with these ids.
        """
        get_id = parse_tokenizer(description).compile().token_to_id
        end_tokens = {"[CLS]": "[SEP]", END_OF_TEXT: BYTE_LEVEL_NEWLINE, "<pad>": "</s>"}
        for start_token, end_token in end_tokens.items():
            start = get_id(start_token)
            end = get_id(end_token)
            if start is not None and end is not None:
                pad = start if start_token == "<pad>" else get_id("[PAD]")
                is_encoder = start_token == "[CLS]"
                special_tokens = SpecialTokens(
                    start, end, pad, get_id("[MASK]"), eos=start, encloses_text=is_encoder
                )
                return cls(description, special_tokens)
        raise ValueError(f"the tokenizer has none of {', '.join(end_tokens)}")

    @classmethod
    def train_wordpiece(cls, texts: TokenizerInputs, size: int, lowercase: bool) -> Subwords:
        """Learn about `size` WordPiece tokens from `texts`, uncased if `lowercase`."""

        def join_pieces(left: str, right: str) -> str:
            return left + right.removeprefix("##")

        counts = _count_pretokens(texts, lowercase, byte_level=False)
        symbol_counts = {
            (word[0], *(f"##{character}" for character in word[1:])): count
            for word, count in counts.items()
        }
        # Each character has both forms, so that any word of known characters can be encoded.
        alphabet = sorted({character for word in counts for character in word})
        pieces = [*BERT_SPECIAL_TOKENS, *alphabet, *(f"##{character}" for character in alphabet)]
        merges = learn_merges(symbol_counts, size - len(pieces), join_pieces)
        pieces = list(dict.fromkeys([*pieces, *(join_pieces(*pair) for pair in merges)]))
        options = {"lowercase": lowercase, "strip_accents": False, "handle_chinese_chars": True}
        description = describe_wordpiece(pieces, options, BERT_SPECIAL_TOKENS, "[UNK]")
        return cls.with_default_tokens(description)

    @classmethod
    def train_byte_pairs(
        cls, texts: TokenizerInputs, size: int, lowercase: bool, add_prefix_space: bool = False
    ) -> Subwords:
        """Learn a byte-level BPE vocabulary of up to `size` tokens from `texts`.

        `lowercase` and `add_prefix_space` are as in `describe_byte_pairs`.
        """
        symbol_counts = {
            tuple(map(_BYTE_CHARACTERS.__getitem__, word.encode())): count
            for word, count in _count_pretokens(texts, lowercase, byte_level=True).items()
        }
        merges = learn_merges(symbol_counts, size - 1 - len(_BYTE_CHARACTERS), str.__add__)
        pieces = dict.fromkeys([END_OF_TEXT, *_BYTE_CHARACTERS.values(), *map("".join, merges)])
        vocabulary = {piece: token_id for token_id, piece in enumerate(pieces)}
        return cls.with_default_tokens(
            describe_byte_pairs(vocabulary, merges, [END_OF_TEXT], lowercase, add_prefix_space)
        )

    def to_files(self) -> dict[str, bytes]:
        return {
            self.FILE: json.dumps(self.description).encode(),
            SPECIAL_TOKENS_FILE: json.dumps(asdict(self.special_tokens)).encode(),
        }

    def create_standalone_files(self) -> dict[str, bytes]:
        """Return a tokenizer.json. A checkpoint's own post-processor is kept as it is."""
        if not self.special_tokens.encloses_text or self.description.get("post_processor"):
            return serialize_standalone_tokenizer(self.description)
        start = self.get_token(self.start), self.start
        end = self.get_token(self.end), self.end
        return serialize_standalone_tokenizer(self.description, (start, end))

    def get_token(self, token_id: int) -> str:
        """Return the vocabulary's entry for `token_id`."""
        return self._tokenizer.id_to_token(token_id) or ""

    def get_unknown_id(self) -> int:
        """Return the id of the unknown token, or `end` if the tokenizer has none."""
        token = self._unknown_token
        token_id = self._tokenizer.token_to_id(token) if token else self.unknown
        return self.end if token_id is None else token_id

    def encode(self, texts: TokenizerInputs) -> EncodedTexts:
        if texts and not isinstance(texts[0], str):
            return self._encode_words(texts)
        batches = [
            RaggedArray.from_lists(self._encode_batch(texts[start : start + TEXTS_PER_BATCH]))
            for start in range(0, len(texts) + 1, TEXTS_PER_BATCH)
        ]
        return EncodedTexts(RaggedArray.concatenate(batches))

    def _encode_words(self, sentences: Sequence[Sequence[str]]) -> EncodedTexts:
        """Encode each distinct word once. Every word gets at least one token."""
        word_ids: dict[str, int] = {}
        words = RaggedArray.from_lists(
            [[word_ids.setdefault(word, len(word_ids)) for word in words] for words in sentences]
        )
        token_ids = [ids or [self.get_unknown_id()] for ids in self._encode_batch(list(word_ids))]
        word_tokens = RaggedArray.from_lists(token_ids).take(words.items)
        tokens = RaggedArray(word_tokens.items, word_tokens.starts[words.starts])
        return EncodedTexts(tokens, word_starts=word_tokens.starts[:-1])

    def split_words(self, text: str) -> tuple[str, ...]:
        """Return the substrings of `text` that the tokenizer encodes independently."""
        return tuple(self._word_pattern.findall(text))

    @cached_property
    def _word_pattern(self) -> regex.Pattern[str]:
        if "BertPreTokenizer" not in json.dumps(self.description.get("pre_tokenizer")):
            return regex.compile(r"\S+")
        isolated = _PUNCTUATION
        if '"handle_chinese_chars": true' in json.dumps(self.description.get("normalizer")):
            isolated += _IDEOGRAPHS
        letter = rf"[^\s{isolated}{_REMOVED_CHARACTERS}]"
        word = rf"{letter}+(?:(?:(?![\t\n\r])[{_REMOVED_CHARACTERS}])+{letter}+)*"
        added_tokens = [token["content"] for token in self.description.get("added_tokens") or ()]
        return regex.compile(rf"\L<added>|[{isolated}]|{word}", added=added_tokens or ["."])

    def decode(self, ids: Sequence[int]) -> str:
        # T5's embedding table has more rows than its tokenizer has tokens.
        token_ids = np.asarray(ids, int).tolist()
        return self._tokenizer.decode([token_id for token_id in token_ids if token_id < self.size])

    def decode_pieces(self, ids: Sequence[int]) -> list[str]:
        """Return the text that each of `ids` appends. An incomplete character appends nothing."""
        texts = [self.decode(ids[:end]).rstrip("\ufffd") for end in range(len(ids) + 1)]
        return [after[len(before) :] for before, after in pairwise(texts)]

    def _encode_batch(self, texts: TokenizerInputs) -> list[list[int]]:
        # Composed and decomposed accents must give the same tokens.
        composed = [unicodedata.normalize("NFC", str(text)) for text in texts]
        encodings = self._tokenizer.encode_batch(composed, add_special_tokens=False)
        return [encoding.ids for encoding in encodings]


def parse_tokenizer(description: JsonObject) -> tokenizers.Tokenizer:
    """Return the tokenizer for `description`. Raises `ValueError` if it is invalid."""
    try:
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(description))
    except Exception as error:  # the library raises nothing narrower
        raise ValueError(f"tokenizer ({error})") from None
    return tokenizer


def describe_wordpiece(
    pieces: Sequence[str],
    normalizer: Mapping[str, bool | None],
    special_tokens: Iterable[str],
    unknown_token: str,
) -> JsonObject:
    """Return BERT's tokenizer for the vocabulary `pieces`, with the options `normalizer`.

    `special_tokens` are never split, and `unknown_token` replaces a word that cannot be encoded.
    """
    vocabulary = {piece: token_id for token_id, piece in enumerate(pieces)}
    if unknown_token not in vocabulary:
        raise ValueError(f"unk_token: {unknown_token} is not in the vocabulary")
    model = {"type": "WordPiece", "unk_token": unknown_token, "continuing_subword_prefix": "##"}
    return {
        "version": "1.0",
        "added_tokens": _describe_special_tokens(special_tokens, vocabulary),
        "normalizer": {"type": "BertNormalizer", "clean_text": True, **normalizer},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": model | {"max_input_chars_per_word": MAX_WORD_LENGTH, "vocab": vocabulary},
    }


def describe_byte_pairs(
    vocabulary: dict[str, int],
    merges: Sequence[Sequence[str]],
    special_tokens: Iterable[str],
    lowercase: bool = False,
    add_prefix_space: bool = False,
) -> JsonObject:
    """Return GPT-2's tokenizer for `vocabulary` and `merges`, which never splits `special_tokens`.

    `lowercase` lower-cases the text, and `add_prefix_space` adds a space before its first word.
    """
    byte_level = {"type": "ByteLevel", "add_prefix_space": add_prefix_space, "trim_offsets": True}
    return {
        "version": "1.0",
        "added_tokens": _describe_special_tokens(special_tokens, vocabulary),
        "normalizer": {"type": "Lowercase"} if lowercase else None,
        "pre_tokenizer": byte_level | {"use_regex": True},
        "decoder": byte_level | {"use_regex": True},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
    }


def describe_added_token(token: str, token_id: int, special: bool) -> JsonObject:
    """Return the `added_tokens` entry for `token` and `token_id`. `special` skips normalization."""
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip"), False)
    flags |= {"normalized": not special, "special": special}
    return {"id": token_id, "content": token, **flags}


def _describe_special_tokens(tokens: Iterable[str], vocabulary: dict[str, int]) -> list[JsonObject]:
    return [
        describe_added_token(token, vocabulary[token], special=True)
        for token in dict.fromkeys(tokens)
        if token in vocabulary
    ]


def _count_pretokens(texts: TokenizerInputs, lowercase: bool, *, byte_level: bool) -> Counter[str]:
    """Return the frequency of each pre-token in `texts`. No merge crosses a pre-token's ends."""
    counts: Counter[str] = Counter()
    for word, count in count_words(texts, Tokenizer("whitespace", lowercase)).items():
        for pretoken in _split_pretokens(word, byte_level=byte_level):
            counts[pretoken[:MAX_WORD_LENGTH]] += count
    return counts


def _split_pretokens(word: str, *, byte_level: bool) -> list[str]:
    """Split `word` into alphanumeric sequences and the other characters between them.

    BERT isolates each of those. With `byte_level` they stay together, and a space precedes `word`.
    """
    pretokens = []
    groups = groupby(word, lambda character: unicodedata.category(character)[0] in "LMN")
    for is_alphanumeric, characters in groups:
        if is_alphanumeric or byte_level:
            pretokens.append("".join(characters))
        else:
            pretokens.extend(characters)
    if byte_level:
        pretokens[0] = " " + pretokens[0]
    return pretokens
