"""The epoch loop, the optimiser and the gradient rules."""
