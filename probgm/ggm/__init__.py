"""The mixture of Gaussian graphical models with penalised fusion."""
