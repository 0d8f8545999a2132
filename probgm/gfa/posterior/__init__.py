"""From an estimate or draws to intervals, predictions and checks."""
