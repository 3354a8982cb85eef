"""Tokenization of scripts without spaces, in training and in prediction."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from sentences import create_reviews

from exemplax.train import Settings, check, fit, load
from exemplax.train.data.text.corpus import Corpus
from exemplax.train.data.text.lexicon import WordList
from exemplax.train.data.text.subwords import Subwords
from exemplax.train.data.text.tokenization import Tokenizer
from exemplax.train.data.text.unlabeled import split_off_tail
from exemplax.train.data.text.unspaced import collect_unspaced_words, split_clusters
from exemplax.train.storage.text_card import TextCard
from exemplax.train.tasks.text.defaults import MULTILINGUAL_SOURCE, select_default_source
from exemplax.train.tasks.text.vocabulary import learn_lexicon, select_word_tokenizer
from exemplax.train.tasks.vectors.predictor import WordVectors
from exemplax.train.tasks.vectors.tables import VectorCard, VectorTables

WORDS = {
    "chinese": "今天 我们 看到 新 消息 足球 比赛 股票 银行",
    "japanese": "今日 は 新しい ニュース を 見 まし た 試合",
    "thai": "วันนี้ เรา เห็น ข่าว ใหม่ กีฬา หุ้น ธนาคาร น้ำ",
    "lao": "ມື້ນີ້ ເຮົາ ເຫັນ ຂ່າວ ໃໝ່ ກິລາ ນ້ຳ ເງິນ ບ້ານ",
    "khmer": "ថ្ងៃនេះ យើង ឃើញ ព័ត៌មាន ថ្មី កីឡា ទឹក ធនាគារ ផ្ទះ",
    "burmese": "ဒီနေ့ ကျွန်တော် သတင်း အသစ် မြင် ဘဏ် ရေ ကမ္ဘာ အိမ်",
}
CLASSIFIER_SETTINGS = Settings(model="text-fasttext", task="classification")
ENGLISH_TEXTS = [text for text, _ in create_reviews(300)]


def generate_sentences(language, sentence_count, separator="", seed=0):
    rng, words = np.random.default_rng(seed), WORDS[language].split()
    return [separator.join(rng.choice(words, 8)) for _ in range(sentence_count)]


@pytest.mark.parametrize("language", WORDS)
def test_default_vocabulary_covers_new_sentences(language):
    texts = ENGLISH_TEXTS * 10 + generate_sentences(language, 100)
    settings, lexicon = learn_lexicon(CLASSIFIER_SETTINGS, texts, [], None)
    lexicon = WordList.from_json(lexicon.to_files()[WordList.FILE])
    (sentence,) = generate_sentences(language, 1, seed=1)
    encoded = lexicon.encode([f"lovely{sentence} film"])
    assert (settings.tokenizer, encoded.unseen) == ("unspaced", [])
    assert lexicon.decode(encoded.tokens.items) == f"lovely {sentence} film"


@pytest.mark.parametrize("language", WORDS)
def test_segmented_text_keeps_its_words(language):
    lines = generate_sentences(language, 50, " ")
    assert select_word_tokenizer(lines) == "whitespace"
    assert set(Corpus(lines, Settings()).full_vocabulary.words) == set(WORDS[language].split())


@pytest.mark.parametrize("language", WORDS)
def test_vocabulary_of_segmented_text_encodes_raw_text(language):
    _, lexicon = learn_lexicon(CLASSIFIER_SETTINGS, generate_sentences(language, 50, " "), [], None)
    lexicon = WordList.from_json(lexicon.to_files()[WordList.FILE])
    (raw,), (segmented,) = (generate_sentences(language, 1, space, seed=1) for space in ("", " "))
    assert lexicon.decode(lexicon.encode([raw]).tokens.items) == segmented


def test_quotation_does_not_change_tokenizer_of_spaced_text():
    assert select_word_tokenizer([*ENGLISH_TEXTS, "the film 今天我们看到"]) == "whitespace"
    assert select_word_tokenizer(["足球", "股票", "银行"]) == "unspaced"


@pytest.mark.parametrize(
    "clusters", ["iPhone 手 机 3.5", "ニ ュ ー ス", "เห็ น น้ำ กี ฬา", "ខ្មែ រ", "ကျွန် တော် က မ္ဘာ"]
)
def test_split_clusters_keeps_marks_with_their_letter(clusters):
    assert split_clusters(clusters.replace(" ", "")) == clusters.split()


@given(st.text(st.sampled_from("".join(WORDS.values()).replace(" ", "") + "ab1.。"), min_size=1))
def test_split_clusters_preserves_text(text):
    assert "".join(split_clusters(text)) == text


def test_exported_tokenizer_gives_same_ids():
    texts = [f"Don't {words.replace(' ', '')}。3.5\u200bok!" for words in WORDS.values()]
    _, lexicon = learn_lexicon(CLASSIFIER_SETTINGS, texts, [], None)
    exported = tokenizers.Tokenizer.from_str(
        lexicon.create_standalone_files()["tokenizer.json"].decode()
    )
    for text, encoding in zip(texts, exported.compile().encode_batch(texts), strict=True):
        assert encoding.ids[1:-1] == lexicon.encode([text]).tokens.items.tolist()


@pytest.mark.parametrize("language", WORDS)
def test_subwords_preserve_long_unspaced_text(language):
    texts = generate_sentences(language, 30)
    long_text = "".join(texts)
    _, wordpiece = learn_lexicon(Settings(model="bert", task="masked-lm"), texts, [], None)
    wordpiece = Subwords(json.loads(wordpiece.to_files()[Subwords.FILE]), wordpiece.special_tokens)
    byte_pairs = Subwords.train_byte_pairs(texts, 400, False, add_prefix_space=True)
    for lexicon in (wordpiece, byte_pairs):
        decoded = lexicon.decode(lexicon.encode([long_text]).tokens.items)
        assert decoded.replace(" ", "") == long_text


def test_out_of_vocabulary_rate_is_measured_on_validation_text(capsys):
    learn_lexicon(CLASSIFIER_SETTINGS, ["a b c d"], ["a x y z"], None)
    rates = re.findall(r"([\d.]+)% of the (\w+)", capsys.readouterr().err)
    assert rates == [("0.0", "training"), ("75.0", "validation")]


def test_default_source_for_mixed_text_is_multilingual():
    texts = ["it was the best of films", *generate_sentences("chinese", 3)]
    assert select_default_source("classification", texts) == MULTILINGUAL_SOURCE


def test_tagger_segments_raw_sentence_as_training_data():
    by_character = TextCard("TextLSTM", {}, "tagging", 512)
    words = collect_unspaced_words(["我", "北京", "北京大学", "Python", "ข่าว"])
    by_word = replace(by_character, unspaced_words=words)
    sentence = "我在北京大学学Python。"
    assert by_character.split_words(sentence) == (*"我在北京大学学", "Python", "。")
    assert by_word.split_words(sentence) == ("我", "在", "北京大学", "学", "Python", "。")
    assert by_word.split_words("ข่าวข่าว") == ("ข่าว", "ข่าว")
    assert by_word.split_words("我 喜欢 上海") == ("我", "喜欢", "上海")
    assert replace(by_character, format_version=1).split_words(sentence) == (sentence[:-1], "。")


def test_corpus_switches_tokenizer_at_later_file(tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(ENGLISH_TEXTS), "utf-8")
    (tmp_path / "b.txt").write_text("\n".join(generate_sentences("chinese", 50)), "utf-8")
    assert {"film", "足", "球"} <= set(check(tmp_path, model="skipgram").words)


def test_word_vector_is_mean_of_character_vectors():
    corpus = Corpus(["足球比赛"], Settings())
    vectors = np.eye(4, dtype=np.float32)
    model = WordVectors(
        VectorTables(
            VectorCard(tokenizer=corpus.tokenizer), corpus.full_vocabulary, {"inputs": vectors}
        )
    )
    assert corpus.tokenizer == Tokenizer("unspaced")
    assert model["足球"].tolist() == model.embed("足球")[0].tolist() == [0.5, 0.5, 0, 0]
    assert {word for word, _ in model.similar("足球")} == {"比", "赛"}


def test_single_unspaced_line_has_validation_split():
    assert split_off_tail(["足球" * 50], 0.1) == (["足球" * 45], ["足球" * 5])


def test_language_model_generates_without_spaces(tmp_path):
    fit(["今天我们看到新消息"] * 30, model="ngram-lm", out=tmp_path)
    assert load(tmp_path).generate("今天我", tokens=4, temperature=0) == "今天我们看到新"
