"""The closed-form solver: penalised EM at fixed lambdas."""
