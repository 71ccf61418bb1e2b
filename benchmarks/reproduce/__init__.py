"""The papers' claims, measured: `make reproduce`."""
