"""The parts of `RatingsRBM` and `RBMRecommender`. Nothing here is public."""
