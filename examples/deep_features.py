"""Features from a deep Boltzmann machine, beside those of a deep belief network."""

from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

from skboltz import BernoulliRBM2, DeepBoltzmannMachine

X_train, X_test, y_train, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)

extractors = {
    "deep Boltzmann machine": DeepBoltzmannMachine((128, 64), random_state=0),
    "deep belief network": make_pipeline(
        BernoulliRBM2(128, random_state=0), BernoulliRBM2(64, random_state=0)
    ),
}
for name, extractor in extractors.items():
    train, test = extractor.fit_transform(X_train), extractor.transform(X_test)
    for classifier in (
        LogisticRegression(C=10, max_iter=1000),
        MLPClassifier(max_iter=2000, random_state=0),
    ):
        accuracy = classifier.fit(train, y_train).score(test, y_test)
        print(f"{name:<24}{type(classifier).__name__:<20}{accuracy:.1%}")
