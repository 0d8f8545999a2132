"""What every model is and has: `Model`, `Fit`, the fit driver and cross-validation."""
