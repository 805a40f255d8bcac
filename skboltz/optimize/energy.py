"""A quadratic energy, and its conversions."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse

from .._input.validation import check_numbers, check_square, check_symmetric
from .._typing import Array, Matrix


class Energy:
    """``E(s) = -s'Ws / 2 - b's + offset``, for states s in {0, 1}^n.

    Call it on one state or on rows of states. Every conversion keeps each state's energy.

    Parameters
    ----------
    weights : {array-like, sparse matrix} of shape (n, n)
        The symmetric couplings W. A diagonal is moved into the biases.
    biases : array-like of shape (n,), default=None
        The biases b; None is zeros.
    offset : float, default=0.0
        A constant.
    labels : sequence of length n, default=None
        The variables' names, for `clamp` and `to_bqm`; None is 0 to n - 1.

    Attributes
    ----------
    weights : {ndarray, CSR array} of shape (n, n)
        A float64 copy with a zero diagonal.
    biases : ndarray of shape (n,)
    offset : float
    labels : sequence of length n

    Examples
    --------
    >>> from skboltz.optimize import Energy
    >>> energy = Energy.from_qubo([[-1, 2], [0, -1]])
    >>> energy([[0, 0], [0, 1], [1, 1]])
    array([ 0., -1.,  0.])
    """

    def __init__(
        self,
        weights: Matrix,
        biases: Any = None,
        offset: float = 0.0,
        labels: Sequence[Hashable] | None = None,
    ) -> None:
        weights = check_symmetric("weights", check_square("weights", weights))
        n_units = weights.shape[0]
        self.weights, diagonal = _split_diagonal(weights)
        biases = np.zeros(n_units) if biases is None else biases
        self.biases = check_numbers("biases", biases, (n_units,)) + diagonal / 2
        self.offset = float(check_numbers("offset", offset, ()))
        self.labels = range(n_units) if labels is None else labels
        if labels is not None and not len(labels) == len(set(labels)) == n_units:
            raise ValueError(f"labels must be {n_units} distinct names.")

    @property
    def n_units(self) -> int:
        """The number of variables, n."""
        return len(self.biases)

    def __call__(self, states: Any) -> Any:
        """The energy of a state of shape (n,), or of each row of shape (n_states, n)."""
        states = check_numbers("states", states, (*np.shape(states)[:-1][:1], self.n_units))
        if ((states < 0) | (states > 1)).any():
            raise ValueError("states must be 0 or 1. For spins, pass (spins + 1) // 2.")
        return self.offset - np.vecdot(states, states @ self.weights / 2 + self.biases)

    def __repr__(self) -> str:
        kind = "sparse" if sparse.issparse(self.weights) else "dense"
        return f"<Energy of {self.n_units} units, {kind}>"

    @classmethod
    def from_qubo(cls, Q: Matrix, offset: float = 0.0) -> Self:
        """``E(x) = x'Qx + offset``.

        Parameters
        ----------
        Q : {array-like, sparse matrix} of shape (n, n), or dict of (i, j) to float
            Every entry counts once, so Q may be triangular, symmetric or neither.
        offset : float, default=0.0
            A constant.

        Returns
        -------
        energy : Energy
        """
        labels = _labels(_ends(Q)) if isinstance(Q, Mapping) else None
        Q = check_square("Q", Q if labels is None else _matrix(Q, labels))
        return cls(-(Q + Q.T), None, offset, labels)

    @classmethod
    def from_ising(cls, h: Any, J: Matrix, offset: float = 0.0) -> Self:
        """``E = h'z + z'Jz + offset`` for spins ``z = 2s - 1``, with dimod's signs.

        Parameters
        ----------
        h : array-like of shape (n,), or dict of i to float
            The fields.
        J : {array-like, sparse matrix} of shape (n, n), or dict of (i, j) to float
            The couplings. Every entry counts once: list a pair once, or halve a symmetric J.
        offset : float, default=0.0
            A constant.

        Returns
        -------
        energy : Energy
        """
        labels = None
        if isinstance(J, Mapping):
            h = h if isinstance(h, Mapping) else dict(enumerate(h))
            labels = _labels([*h, *_ends(J)])
            h, J = [h.get(label, 0.0) for label in labels], _matrix(J, labels)
        J, diagonal = _split_diagonal(check_square("J", J))
        h, pairs = check_numbers("h", h, diagonal.shape), J + J.T
        constant = offset + diagonal.sum() + J.sum() - h.sum()
        return cls(-4 * pairs, 2 * (pairs.sum(axis=1) - h), constant, labels)

    @classmethod
    def from_max_cut(cls, adjacency: Matrix) -> Self:
        """Minus the weight of the edges between the units that are on and those that are off.

        Parameters
        ----------
        adjacency : {array-like, sparse matrix} of shape (n, n)
            The edge weights: a symmetric matrix, or one in which each edge stands once.

        Returns
        -------
        energy : Energy
        """
        edges, _ = _split_diagonal(check_square("adjacency", adjacency))
        if not abs(edges * edges.T).sum():
            edges = edges + edges.T
        edges = check_symmetric("adjacency", edges)
        return cls(-2 * edges, edges.sum(axis=1))

    @classmethod
    def from_bqm(cls, bqm: Any) -> Self:
        """The energy of a dimod model. A spin of -1 becomes 0.

        Parameters
        ----------
        bqm : dimod.BinaryQuadraticModel
            Of either vartype.

        Returns
        -------
        energy : Energy
            With the model's variables, in their order, as `labels`.
        """
        labels = list(bqm.variables)
        linear, (rows, columns, values), offset = bqm.to_numpy_vectors(labels)
        pairs = sparse.csr_array((values.astype(float), (rows, columns)), (len(labels),) * 2)
        if bqm.vartype.name == "BINARY":
            return cls(-(pairs + pairs.T), -linear, offset, labels)
        # dimod would convert in the model's own precision, which may be float32.
        energy = cls.from_ising(linear.astype(float), pairs, float(offset))
        energy.labels = labels
        return energy

    def to_bqm(self) -> Any:
        """This energy as a binary ``dimod.BinaryQuadraticModel``; needs the ``dimod`` extra."""
        import dimod

        pairs = sparse.triu(sparse.coo_array(self.weights))
        return dimod.BinaryQuadraticModel.from_numpy_vectors(
            -self.biases,
            (pairs.row, pairs.col, -pairs.data),
            self.offset,
            dimod.BINARY,
            variable_order=list(self.labels),
        )


def _split_diagonal(matrix: Matrix) -> tuple[Matrix, Array]:
    diagonal = matrix.diagonal()
    as_matrix = sparse.diags_array if sparse.issparse(matrix) else np.diag
    return (matrix - as_matrix(diagonal) if diagonal.any() else matrix), diagonal


def _ends(pairs: Mapping[Any, float]) -> Iterable[Hashable]:
    return (label for pair in pairs for label in pair)


def _labels(mentioned: Iterable[Hashable]) -> list[Any]:
    """Integers in ascending order; other names in order of appearance."""
    labels: list[Any] = list(dict.fromkeys(mentioned))
    return sorted(labels) if all(isinstance(x, int | np.integer) for x in labels) else labels


def _matrix(pairs: Mapping[Any, float], labels: list[Any]) -> Matrix:
    positions = {label: position for position, label in enumerate(labels)}
    ends = np.array([positions[label] for label in _ends(pairs)], int).reshape(len(pairs), 2)
    return sparse.coo_array((list(pairs.values()), tuple(ends.T)), (len(labels),) * 2, float)
