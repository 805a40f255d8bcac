"""Cut a random graph in two, by annealing and by evolution."""

from scipy import sparse

from skboltz.optimize import Energy, anneal, evolve

edges = sparse.triu(sparse.random_array((500, 500), density=0.02, random_state=0) > 0, 1)
energy = Energy.from_max_cut(edges)

annealed = anneal(energy, random_state=0)
print(f"anneal cuts {-annealed.energies[0]:.0f} of {edges.nnz} edges")
evolved = evolve(energy, random_state=0)
print(f"evolve cuts {-evolved.energies[0]:.0f}")
print(f"  it {evolved.stop_reason} after {len(evolved.best_energies) - 1} generations")
