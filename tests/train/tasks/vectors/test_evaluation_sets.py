"""Reading evaluation sets, and the scores on them."""

import itertools

import numpy as np
import pytest
from scipy.spatial.distance import cosine
from scipy.stats import pearsonr, spearmanr

from exemplax.train import ExemplaxError, load

WORDS = ["a", "b", "c", "d", "e", "f", "A"]
VECTORS = dict(zip(WORDS, np.random.default_rng(0).normal(size=(7, 3)), strict=True))
PAIRS = [("a", "B", 1.5), ("c", "d", 7.0), ("e", "a", 7.0), ("f", "b", 0.25), ("a", "zz", 3.0)]


@pytest.fixture
def model(tmp_path):
    rows = [" ".join([word, *map(str, vector)]) for word, vector in VECTORS.items()]
    (tmp_path / "vectors.txt").write_text("\n".join(rows))
    return load(tmp_path / "vectors.txt")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("# a comment\n", "{}\t{}\t{}\n"),
        ("", "{} {}  {}\r\n\r\n"),
        ("My pairs\nWord 1,Word 2,Human (mean)\n", '"{}",{},{},\n'),
        ("word1\tword2\tPOS\tSimLex999\tconc\n", "{}\t{}\tN\t{}\t2.5\n"),
        (",word1,word2,score\n", "0,{},{},{}\n"),
        ("Score,Source,Word 1,Word 2\n", "{2},mine,{0},{1}\n"),
        ("w1;w2;note\n", "{};{};{}\n"),
    ],
)
def test_word_pair_correlations_match_scipy_in_each_layout(model, tmp_path, header, row):
    text = header + "".join(row.format(*pair) for pair in PAIRS)
    file = tmp_path / "pairs.txt"
    file.write_text(text.replace(".", ",") if ";" in row else text)
    cosines = [1 - cosine(VECTORS[a], VECTORS[b.lower()]) for a, b, _ in PAIRS[:4]]
    ratings = [rating for *_, rating in PAIRS[:4]]
    expected = {
        "spearman": spearmanr(cosines, ratings)[0],
        "pearson": pearsonr(cosines, ratings)[0],
    }
    assert model.evaluate(file) == pytest.approx(expected | {"examples": 4, "coverage": 0.8}, 1e-4)


def test_analogy_accuracy_matches_brute_force(model, tmp_path):
    def solve_analogy(a, b, c):
        others = [word for word in WORDS if word.lower() not in (a, b, c)]
        a, b, c = (VECTORS[word] / np.linalg.norm(VECTORS[word]) for word in (a, b, c))
        return min(others, key=lambda word: cosine(VECTORS[word], b - a + c)).lower()

    triples = list(itertools.permutations("abcdef", 3))
    correct = [" ".join([*triple, solve_analogy(*triple)]).upper() for triple in triples]
    incorrect = [" ".join([*triple, triple[0]]) for triple in triples[:40]]
    file = tmp_path / "q.txt"
    file.write_text("\n".join([": x", *correct, ": y", *incorrect, "a b c zz"]))
    assert model.evaluate(file) == {
        "examples": 160,
        "coverage": 160 / 161,
        "analogy_accuracy": 0.75,
        "analogy_accuracy/x": 1,
        "analogy_accuracy/y": 0,
    }
    assert model.evaluate(file, analogy_words=4)["examples"] < 40


def test_rating_matrix_is_paired_with_its_documents(model, tmp_path):
    vectors = [VECTORS["a"] + VECTORS["b"], VECTORS["c"], VECTORS["d"], VECTORS["e"]]
    ratings = np.array([[1 - cosine(a, b) for a in vectors] for b in vectors])
    texts = tmp_path / "texts.cor"
    texts.write_text("a b\nc zz\nd\ne\n")
    for take_triangle in (np.triu, np.tril):
        matrix = tmp_path / "ratings.txt"
        np.savetxt(matrix, take_triangle(ratings))
        assert model.evaluate([texts, matrix])["pearson"] == pytest.approx(1)
    with pytest.raises(ExemplaxError, match=r"ratings\.txt.*documents"):
        model.evaluate(matrix)
    texts.write_text("a\nb")
    with pytest.raises(ExemplaxError, match=r"ratings\.txt.* 4 .*texts\.cor.* 2 "):
        model.evaluate([matrix, texts])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a b 1\nc d\ne f 2\na c 3", "line 2"),
        ("w1,w2,score\na,b,n/a\nc,d,1\ne,f,2", "line 2"),
        ("x y 1\ny z 2", " 0 "),
        ("just some prose in a file", r"q\.txt.*analogies"),
        ("", r"q\.txt.*analogies"),
    ],
)
def test_evaluate_rejects_invalid_evaluation_set(model, tmp_path, text, message):
    file = tmp_path / "q.txt"
    file.write_text(text)
    with pytest.raises(ExemplaxError, match=message):
        model.evaluate(file)
