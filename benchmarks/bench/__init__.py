"""copac beside its peers: `make bench`."""
