"""Sets of controls, and the integrals over them that give the soft Hamiltonian and its Gibbs law."""
