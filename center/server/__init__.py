"""The center's gRPC and HTTP listeners."""
