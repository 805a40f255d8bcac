"""Loops over ratings. Rows are stored as CSR: `indptr`, then an item and a level per rating.

Each item owns `n_slots` consecutive rows of a weight matrix. A table with a row per level says how
much of each slot a rating switches on; that table is all that tells one-hot weights from ordinal.
"""

import numpy as np

from .._kernels.compiler import kernel, summing_kernel
from .._kernels.elementary import exp
from .._kernels.noise import advance, uniform
from .._kernels.products import row_dot
from .._typing import Array


@kernel
def bucket(keys: Array, n_keys: int, first: Array, second: Array) -> tuple[Array, Array, Array]:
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
def deal(
    indptr: Array, items: Array, levels: Array, rows: Array, share: float, keys: Array
) -> tuple[Array, Array, Array]:
    """Deal the ratings of `rows` into two hands, each going to the first with chance `share`.

    Returns the CSR arrays of both hands, stacked; the space after a hand's last rating is unused.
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
            # Write to both hands and advance one: a branch here would be unpredictable.
            out_items[0, n_first] = out_items[1, n_second] = row_items[k]
            out_levels[0, n_first] = out_levels[1, n_second] = row_levels[k]
            is_first = np.uint64(uniform(salt, k) < share)
            n_first, n_second = n_first + is_first, n_second + (np.uint64(1) - is_first)
        bounds[0, position + 1], bounds[1, position + 1] = n_first, n_second
    return bounds, out_items, out_levels


@kernel
def spread(
    indptr: Array, items: Array, choices: Array, table: Array, n_slots: int, row_scales: Array
) -> tuple[Array, Array, Array]:
    """CSR arrays over weight rows, in which a rating puts `table[choice]` on its item's slots."""
    size = 0
    for choice in range(len(table)):
        n_nonzero = 0
        for slot in range(table.shape[1]):
            n_nonzero += table[choice, slot] != 0
        size = max(size, n_nonzero)
    bounds = np.zeros(len(indptr), np.int64)
    indices, values = (
        np.empty(size * len(items) + 1, np.uint32),
        np.empty(size * len(items) + 1, table.dtype),
    )
    count = np.uint64(0)
    for row in range(len(indptr) - 1):
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            for slot in range(table.shape[1]):
                value = table[choices[entry], slot]
                indices[count], values[count] = (
                    items[entry] * n_slots + slot,
                    value * row_scales[row],
                )
                count += np.uint64(value != 0)
        bounds[row + 1] = count
    return bounds, indices[:count], values[:count]


@kernel
def slot_products(
    indptr: Array, items: Array, codes: Array, weights: Array, n_slots: int, n_used: int
) -> Array:
    """Each row's code times the first `n_used` slots of its items, shape (n_used, n_ratings)."""
    out = np.empty((n_used, len(items)), weights.dtype)
    for row in range(len(indptr) - 1):
        for slot in range(n_used):
            for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
                out[slot, entry] = row_dot(weights, items[entry] * n_slots + slot, codes, row)
    return out


@kernel
def level_chances(products: Array, basis: Array, biases: Array, items: Array) -> Array:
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
        for slot in range(basis.shape[1]):
            share = basis[level, slot]
            if share != 0:
                for entry in range(n_ratings):
                    out[level, entry] += share * products[slot, entry]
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
def draw_levels(chances: Array, keys: Array) -> Array:
    """One level per rating, drawn with the first key."""
    salt, n_ratings = advance(keys, 0), chances.shape[1]
    levels, remaining = np.zeros(n_ratings, np.uint8), np.empty(n_ratings, np.float32)
    for entry in range(n_ratings):
        remaining[entry] = uniform(salt, entry)
    for level in range(len(chances) - 1):
        for entry in range(n_ratings):
            remaining[entry] -= chances[level, entry]
            levels[entry] += remaining[entry] > 0
    return levels


@kernel
def surprise(chances: Array, items: Array, levels: Array, n_items: int) -> Array:
    """Turn `chances` into one-hot levels minus chances, and return its sum for each item."""
    totals = np.zeros((len(chances), n_items), chances.dtype)
    for level in range(len(chances)):
        for entry in range(len(items)):
            chances[level, entry] = np.float32(levels[entry] == level) - chances[level, entry]
        for entry in range(len(items)):
            totals[level, items[entry]] += chances[level, entry]
    return totals


@summing_kernel
def choice_errors(
    indptr: Array, own_logits: Array, appeal: Array, other_logits: Array
) -> tuple[Array, float]:
    """The gradient of sum(appeal * log softmax), over each row's own items and the other items.

    Overwrites `other_logits` with its gradient; returns that of `own_logits`, and the loss.
    """
    errors, loss = np.empty(len(own_logits), own_logits.dtype), 0.0
    for row in range(len(other_logits)):
        others, own = other_logits[row], range(indptr[row], indptr[row + 1])
        total, wanted = np.float32(1e-30), np.float32(0)
        for j in range(len(others)):
            others[j] = exp(others[j])
            total += others[j]
        for entry in own:
            errors[entry] = exp(own_logits[entry])
            total, wanted = total + errors[entry], wanted + appeal[entry]
            loss -= appeal[entry] * own_logits[entry]
        for j in range(len(others)):
            others[j] *= -wanted / total
        for entry in own:
            errors[entry] = appeal[entry] - errors[entry] * wanted / total
        loss += wanted * np.log(total)
    return errors, loss


@summing_kernel
def softmax_at(logits: Array, tops: Array, columns: Array) -> Array:
    """Some columns of each row's softmax, or -1 for a logit of -inf. `tops` holds row maxima."""
    out = np.empty(columns.shape)
    for row in range(len(logits)):
        top, total = tops[row], 0.0
        for j in range(logits.shape[1]):
            total += exp(logits[row, j] - top)
        for k in range(columns.shape[1]):
            logit = logits[row, columns[row, k]]
            out[row, k] = np.exp(logit - top) / total if logit > -np.inf else -1
    return out
