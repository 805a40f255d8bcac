"""Other libraries' RBMs behind the interface of scikit-learn's BernoulliRBM."""

import logging
from types import SimpleNamespace

import numpy as np
from scipy import sparse
from sklearn.neural_network import BernoulliRBM

from skboltz import BernoulliRBM2


def rbm_peers(data):
    """A quick run does without PyTorch, which is a large download."""
    return [BernoulliRBM] if data is None else [BernoulliRBM, Rbms, Learnergy]


def converted(peer):
    """A fitted peer as our model, so that one method scores both."""
    weights = peer.components_, peer.intercept_visible_, peer.intercept_hidden_
    return BernoulliRBM2.from_weights(*weights)


class TorchRBM:
    """These run in float32 on dense tensors, whatever the input."""

    def __init__(self, n_components, *, n_iter, batch_size, learning_rate, random_state):
        import torch

        self.n_components, self.n_iter, self.batch_size = n_components, n_iter, batch_size
        self.learning_rate = learning_rate
        torch.manual_seed(random_state)

    def tensor(self, X):
        import torch

        X = X.toarray() if sparse.issparse(X) else X
        return torch.from_numpy(np.require(X, np.float32, "W"))

    def keep(self, weights, visible_biases, hidden_biases):
        self.components_ = weights.detach().numpy().T
        self.intercept_visible_ = visible_biases.detach().numpy()
        self.intercept_hidden_ = hidden_biases.detach().numpy()
        return self


class Rbms(TorchRBM):
    """Centred persistent chains: the loop of rbms's `train`, without its writing to HDF5."""

    def fit(self, X):
        import torch
        from rbms.bernoulli_bernoulli.classes import BBRBM
        from rbms.training.pcd import fit_batch_pcd

        X, cpu = self.tensor(X), torch.device("cpu")
        self.model = BBRBM.init_parameters(self.n_components, SimpleNamespace(data=X), cpu, X.dtype)
        for array in self.model.parameters():
            array.grad = torch.zeros_like(array)
        chains = self.model.init_chains(self.batch_size)
        optimizer = torch.optim.SGD(self.model.parameters(), self.learning_rate, maximize=True)
        with torch.no_grad():
            for _ in range(self.n_iter):
                for rows in torch.randperm(len(X)).split(self.batch_size):
                    batch = X[rows], torch.ones(len(rows))
                    chains, _ = fit_batch_pcd(batch, chains, self.model, gibbs_steps=1, beta=1.0)
                    optimizer.step()
        return self.keep(*self.model.parameters())

    def transform(self, X):
        return self.model.sample_hiddens({"visible": self.tensor(X)})["hidden_mag"].numpy()

    def gibbs(self, X):
        states = self.model.sample_hiddens({"visible": self.tensor(X)})
        return self.model.sample_visibles(states)["visible"].numpy()

    def log_partition(self, n_steps):
        from rbms.partition_function.ais import compute_partition_function_ais

        return compute_partition_function_ais(192, n_steps, self.model)


class Learnergy(TorchRBM):
    """Contrastive divergence."""

    def fit(self, X):
        import torch
        from learnergy.models.bernoulli import RBM

        logging.disable(logging.INFO)
        X = self.tensor(X)
        self.model = RBM(X.shape[1], self.n_components, learning_rate=self.learning_rate)
        dataset = torch.utils.data.TensorDataset(X, torch.zeros(len(X)))
        self.model.fit(dataset, self.batch_size, self.n_iter)
        self.model.requires_grad_(False)
        return self.keep(self.model.W, self.model.a, self.model.b)

    def transform(self, X):
        return self.model.pre_activation(self.tensor(X)).sigmoid_().numpy()

    def gibbs(self, X):
        hidden = self.model.hidden_sampling(self.tensor(X))[1]
        return self.model.visible_sampling(hidden)[1].numpy()
