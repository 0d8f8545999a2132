"""SVI, MAP, NUTS and Gibbs, and other priors. All start from the closed-form fit."""
