"""The best attacks that we can write, played against real jobs: `make audit`."""
