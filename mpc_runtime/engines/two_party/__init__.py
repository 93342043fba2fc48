"""Two parties and nobody else: oblivious transfer and lattice encryption."""
