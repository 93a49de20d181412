"""From labelled rows to a predictor: features, holding out, tuning, fitting and calibration."""
