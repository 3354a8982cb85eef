"""Byte-pair encoding: repeatedly merging the most frequent pair (Sennrich et al., 2016)."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from itertools import pairwise

type Pair = tuple[str, str]

MAX_WORD_COUNT = 200_000  # rarer words would hardly change the merges
MIN_PAIR_COUNT = 2


def learn_merges(
    word_counts: Mapping[tuple[str, ...], int], max_merges: int, join: Callable[[str, str], str]
) -> list[Pair]:
    """Return the pairs to merge, in order. Ties break lexicographically, so it is deterministic.

    Args:
        word_counts: The frequency of each word, as a tuple of its initial symbols.
        max_merges: The limit on merges. It stops earlier if no pair reaches `MIN_PAIR_COUNT`.
        join: Returns the symbol that replaces two adjacent symbols.
    """
    most_common = Counter(word_counts).most_common(MAX_WORD_COUNT)
    words = [list(word) for word, _ in most_common]
    frequencies = [count for _, count in most_common]
    pair_counts: defaultdict[Pair, int] = defaultdict(int)
    word_indices: defaultdict[Pair, set[int]] = defaultdict(set)  # of the words with each pair
    for index, word in enumerate(words):
        for pair in pairwise(word):
            pair_counts[pair] += frequencies[index]
            word_indices[pair].add(index)

    heap = sorted((-count, pair) for pair, count in pair_counts.items())
    merges: list[Pair] = []
    while heap and len(merges) < max_merges and -heap[0][0] >= MIN_PAIR_COUNT:
        negated_count, best_pair = heapq.heappop(heap)
        if -negated_count != pair_counts[best_pair]:  # stale: its new count has its own entry
            continue
        merges.append(best_pair)
        merged_symbol = join(*best_pair)
        deltas: defaultdict[Pair, int] = defaultdict(int)
        for index in word_indices.pop(best_pair):
            old_word = words[index]
            new_word = _apply_merge(old_word, best_pair, merged_symbol)
            if len(new_word) == len(old_word):
                continue
            words[index] = new_word
            frequency = frequencies[index]
            for pair in pairwise(old_word):
                deltas[pair] -= frequency
            for pair in pairwise(new_word):
                deltas[pair] += frequency
                if merged_symbol in pair:
                    word_indices[pair].add(index)
        for pair, delta in deltas.items():
            if delta:
                pair_counts[pair] += delta
                heapq.heappush(heap, (-pair_counts[pair], pair))
    return merges


def _apply_merge(word: list[str], pair: Pair, merged_symbol: str) -> list[str]:
    left, right = pair
    symbols = word[:1]
    for symbol in word[1:]:
        if symbol == right and symbols[-1] == left:
            symbols[-1] = merged_symbol
        else:
            symbols.append(symbol)
    return symbols
