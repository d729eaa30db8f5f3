"""Hamiltonian trajectories of one outcome's parameters and effects, with the residuals' half-normals integrated out.

Neal (2011), "MCMC using Hamiltonian dynamics".
"""
