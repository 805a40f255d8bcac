"""Loops over ratings. Rows are stored as CSR: `indptr`, then an item and a level per rating.

Each item owns `n_vectors` consecutive rows of a weight matrix. A basis with a row per level says
how much of each a rating switches on; it is all that tells one-hot weights from ordinal.
"""

import numpy as np

from .._kernels.compiler import kernel, summing_kernel
from .._kernels.elementary import exp
from .._kernels.noise import advance, uniform
from .._kernels.products import row_dot
from .._typing import Array


@kernel
def counting_sort(
    keys: Array, n_keys: int, first: Array, second: Array
) -> tuple[Array, Array, Array]:
    """A stable counting sort: where each key's run starts, and two payloads in key order."""
    cursor = np.zeros(n_keys + 2, np.int64)
    for key in keys:
        cursor[np.uint64(key + 2)] += 1
    for key in range(n_keys):
        cursor[key + 2] += cursor[key + 1]
    first_out, second_out = np.empty(len(keys), first.dtype), np.empty(len(keys), second.dtype)
    for entry in range(len(keys)):
        slot = np.uint64(keys[entry] + 1)
        place = np.uint64(cursor[slot])
        first_out[place], second_out[place] = first[entry], second[entry]
        cursor[slot] += 1
    return cursor[:-1], first_out, second_out


@kernel
def split_ratings(
    indptr: Array, items: Array, levels: Array, rows: Array, share: float, keys: Array
) -> tuple[Array, Array, Array]:
    """Split the ratings of `rows` in two; each goes to the first part with probability `share`.

    Returns the CSR arrays of both parts, stacked; the space after a part's last rating is unused.
    """
    size = 1
    for row in rows:
        size += indptr[row + 1] - indptr[row]
    bounds = np.zeros((2, len(rows) + 1), np.int64)
    out_items, out_levels = np.empty((2, size), np.uint32), np.empty((2, size), np.uint8)
    n_first = n_second = np.uint64(0)
    for position, row in enumerate(rows):
        salt, span = advance(keys, position), slice(indptr[row], indptr[row + 1])
        row_items, row_levels = items[span], levels[span]
        for k in range(len(row_items)):
            # Write to both parts and advance one: a branch here would be unpredictable.
            out_items[0, n_first] = out_items[1, n_second] = row_items[k]
            out_levels[0, n_first] = out_levels[1, n_second] = row_levels[k]
            is_first = np.uint64(uniform(salt, k) < share)
            n_first, n_second = n_first + is_first, n_second + (np.uint64(1) - is_first)
        bounds[0, position + 1], bounds[1, position + 1] = n_first, n_second
    return bounds, out_items, out_levels


@kernel
def select_inputs(
    indptr: Array, items: Array, levels: Array, basis: Array, row_scales: Array
) -> tuple[Array, Array, Array]:
    """CSR arrays over weight rows, in which a rating puts `basis[level]` on its item's vectors."""
    most_nonzero, n_vectors = 0, basis.shape[1]
    for level in range(len(basis)):
        n_nonzero = 0
        for vector in range(n_vectors):
            n_nonzero += basis[level, vector] != 0
        most_nonzero = max(most_nonzero, n_nonzero)
    bounds, size = np.zeros(len(indptr), np.int64), most_nonzero * len(items) + 1
    indices, values = np.empty(size, np.uint32), np.empty(size, basis.dtype)
    count = np.uint64(0)
    for row in range(len(indptr) - 1):
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            for vector in range(n_vectors):
                value = basis[levels[entry], vector]
                indices[count] = items[entry] * n_vectors + vector
                values[count] = value * row_scales[row]
                count += np.uint64(value != 0)
        bounds[row + 1] = count
    return bounds, indices[:count], values[:count]


@kernel
def item_products(
    indptr: Array, items: Array, codes: Array, weights: Array, n_vectors: int, n_used: int
) -> Array:
    """Each row's code times the first `n_used` vectors of its items, shape (n_used, n_ratings)."""
    out = np.empty((n_used, len(items)), weights.dtype)
    for row in range(len(indptr) - 1):
        for vector in range(n_used):
            for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                out[vector, entry] = row_dot(weights, items[entry] * n_vectors + vector, codes, row)
    return out


@kernel
def level_softmax(products: Array, basis: Array, biases: Array, items: Array) -> Array:
    """softmax over levels of `biases[:, items] + basis @ products`, shape (n_levels, n_ratings).

    Levels are few, so the loops run across ratings, where they vectorise.
    """
    n_levels, n_ratings = len(basis), len(items)
    out = np.empty((n_levels, n_ratings), products.dtype)
    top = np.full(n_ratings, -np.inf, products.dtype)
    total = np.zeros(n_ratings, products.dtype)
    for level in range(n_levels):
        for entry in range(n_ratings):
            out[level, entry] = biases[level, items[entry]]
        for vector in range(basis.shape[1]):
            share = basis[level, vector]
            if share != 0:
                for entry in range(n_ratings):
                    out[level, entry] += share * products[vector, entry]
        for entry in range(n_ratings):
            top[entry] = max(top[entry], out[level, entry])
    for level in range(n_levels):
        for entry in range(n_ratings):
            out[level, entry] = exp(out[level, entry] - top[entry])
            total[entry] += out[level, entry]
    for level in range(n_levels):
        for entry in range(n_ratings):
            out[level, entry] /= total[entry]
    return out


@kernel
def draw_levels(probs: Array, keys: Array) -> Array:
    """One level per rating, drawn with the first key."""
    salt, n_ratings = advance(keys, 0), probs.shape[1]
    levels, remaining = np.zeros(n_ratings, np.uint8), np.empty(n_ratings, np.float32)
    for entry in range(n_ratings):
        remaining[entry] = uniform(salt, entry)
    for level in range(len(probs) - 1):
        for entry in range(n_ratings):
            remaining[entry] -= probs[level, entry]
            levels[entry] += remaining[entry] > 0
    return levels


@kernel
def level_errors(probs: Array, items: Array, levels: Array, n_items: int) -> Array:
    """Overwrite `probs` with the one-hot levels minus it, and return its sum for each item."""
    totals = np.zeros((len(probs), n_items), probs.dtype)
    for level in range(len(probs)):
        for entry in range(len(items)):
            probs[level, entry] = np.float32(levels[entry] == level) - probs[level, entry]
        for entry in range(len(items)):
            totals[level, items[entry]] += probs[level, entry]
    return totals


@summing_kernel
def softmax_errors(
    indptr: Array, logits: Array, relevance: Array, negatives: Array
) -> tuple[Array, float]:
    """The gradient of sum(relevance * log softmax), over each row's targets and negatives.

    Overwrites `negatives` with its gradient; returns that of `logits`, and the loss.
    """
    errors, loss = np.empty(len(logits), logits.dtype), 0.0
    for row in range(len(negatives)):
        others, targets = negatives[row], range(indptr[row], indptr[row + 1])
        total, mass = np.float32(1e-30), np.float32(0)
        for j in range(len(others)):
            others[j] = exp(others[j])
            total += others[j]
        # A sum must not share a loop with a store to another array. The compiler would then pick
        # between two orders of summing by where the arrays lie, and results would vary by run.
        for entry in targets:
            total, mass = total + exp(logits[entry]), mass + relevance[entry]
            loss -= relevance[entry] * logits[entry]
        for j in range(len(others)):
            others[j] *= -mass / total
        for entry in targets:
            errors[entry] = relevance[entry] - exp(logits[entry]) * mass / total
        loss += mass * np.log(total)
    return errors, loss


@summing_kernel
def softmax_at(logits: Array, maxima: Array, columns: Array) -> Array:
    """Some columns of each row's softmax, or -1 for a logit of -inf. `maxima` holds row maxima."""
    out = np.empty(columns.shape)
    for row in range(len(logits)):
        top, total = maxima[row], 0.0
        for j in range(logits.shape[1]):
            total += exp(logits[row, j] - top)
        for k in range(columns.shape[1]):
            logit = logits[row, columns[row, k]]
            out[row, k] = np.exp(logit - top) / total if logit > -np.inf else -1
    return out
