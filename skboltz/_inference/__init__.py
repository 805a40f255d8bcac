"""Questions put to a network: posteriors, samples and the partition function."""
