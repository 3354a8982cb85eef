"""Learning subword vocabularies."""

from collections import Counter
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st
from sentences import create_reviews

from exemplax.train.data.text.merges import learn_merges
from exemplax.train.data.text.subwords import Subwords


@given(st.dictionaries(st.text("abc", min_size=1, max_size=6), st.integers(1, 5), max_size=8))
def test_learn_merges_matches_naive_recounting(counts):
    words = {" ".join(word): count for word, count in counts.items()}
    expected = []
    for _ in range(6):
        pairs = Counter()
        for word, count in words.items():
            for pair in pairwise(word.split()):
                pairs[pair] += count
        if max(pairs.values(), default=0) < 2:
            break
        best = min(pairs, key=lambda pair: (-pairs[pair], pair))
        expected.append(best)
        padded = {f" {word.replace(' ', '  ')} ": count for word, count in words.items()}
        joined = f" {best[0]}  {best[1]} ", f" {''.join(best)} "
        words = {" ".join(word.replace(*joined).split()): count for word, count in padded.items()}
    assert (
        learn_merges({tuple(word): count for word, count in counts.items()}, 6, str.__add__)
        == expected
    )


def test_subwords_keep_frequent_words_and_round_trip_rare_ones():
    lines = [text for text, _ in create_reviews()]
    wordpiece = Subwords.train_wordpiece(lines, 400, False)
    byte_pairs = Subwords.train_byte_pairs(lines, 400, False)
    for lexicon, rare in ((wordpiece, "a dully plotted tale"), (byte_pairs, " Żółw,  東京 🙂\t!")):
        assert lexicon.encode([" the lovely film"]).tokens.sizes.tolist() == [3]
        assert lexicon.decode(lexicon.encode([rare]).tokens.items) == rare
