"""The ratings for the recommender examples: a MovieLens folder, or generated tastes."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

GENRES = ["Comedy", "Horror", "Musical", "Western", "Documentary", "Thriller"]


def load_from_command_line(description):
    """A table with the columns user, title and rating."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", nargs="?", type=Path, help="ml-latest-small or ml-100k")
    folder = parser.parse_args().folder
    return generate() if folder is None else read_movielens(folder)


def read_movielens(folder):
    columns = {"names": ["user", "item", "rating"], "usecols": [0, 1, 2]}
    titles = {"names": ["item", "title"], "usecols": [0, 1]}
    if (folder / "u.data").exists():
        ratings = pd.read_csv(folder / "u.data", sep="\t", **columns)
        movies = pd.read_csv(folder / "u.item", sep="|", encoding="latin-1", **titles)
    else:
        ratings = pd.read_csv(folder / "ratings.csv", header=0, **columns)
        movies = pd.read_csv(folder / "movies.csv", header=0, **titles)
    return ratings.merge(movies, on="item")[["user", "title", "rating"]]


def generate(n_users=600, n_films=240):
    """Users who watch more of, and think more of, the genres that they like."""
    rng = np.random.default_rng(0)
    genres = np.arange(n_films) % len(GENRES)
    liking = rng.normal(size=(n_users, len(GENRES)))[:, genres] + rng.normal(0, 0.5, n_films)
    users, films = np.nonzero(rng.logistic(size=liking.shape) < 0.7 * liking - 2)
    stars = np.clip(np.round(3 + 0.8 * liking[users, films] + rng.normal(0, 0.6, len(users))), 1, 5)
    titles = [f"{GENRES[genres[film]]} no. {film}" for film in films]
    return pd.DataFrame({"user": users, "title": titles, "rating": stars})
