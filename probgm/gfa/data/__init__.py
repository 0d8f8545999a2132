"""Views, groups, covariates and offsets to a study on the modelled scale."""
