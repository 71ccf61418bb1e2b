"""The best readers that we can write, played against real jobs: `make audit`."""
