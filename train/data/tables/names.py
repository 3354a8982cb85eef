"""The column names that are recognized without an option. The first of each is canonical."""

import re

PATH_NAMES = ("path", "file", "filename", "filepath", "image", "imagepath")
TEXT_NAMES = ("text", "sentence", "document", "content", "body", "word")
TOKEN_NAMES = ("tokens", "words")
LABEL_NAMES = ("label", "labels", "class", "category", "tags", "wnid", "synset")
SOURCE_NAMES = ("source", "src", "input", "source text", "original", "text")
TARGET_NAMES = ("target", "tgt", "trg", "output", "target text", "translation", "reference")

# These apply only where the names above match nothing: Kaggle's, doccano's and WebDataset's.
IMAGE_ID_NAMES = ("image_id", "image_name", "img", "id", "id_code")
FALLBACK_TEXT_NAMES = (*TOKEN_NAMES, "data", "txt")
FALLBACK_LABEL_NAMES = ("ner_tags", "entities", "spans", "cls")


def normalize_name(name: str) -> str:
    """Return the column name `name` without case, whitespace, underscores or hyphens."""
    return re.sub(r"[\s_\-\ufeff]+", "", name).casefold()


INPUT_KEYS = frozenset(map(normalize_name, (*PATH_NAMES, *TEXT_NAMES, *TOKEN_NAMES)))
OTHER_KEYS = frozenset(
    map(normalize_name, (*LABEL_NAMES, *SOURCE_NAMES, *TARGET_NAMES, *IMAGE_ID_NAMES, "ner_tags"))
)
