"""The closed-form solver: coordinate ascent on the mean-field ELBO."""
