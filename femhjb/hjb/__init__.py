"""The HJB equation on one fixed mesh."""
