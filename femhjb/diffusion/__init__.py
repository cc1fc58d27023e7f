"""The Fokker-Planck equation on one fixed mesh."""
