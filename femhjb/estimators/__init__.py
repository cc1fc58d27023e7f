"""One error estimate for each quantity that has a tolerance."""
