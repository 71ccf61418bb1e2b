"""gRPC options for both ends of a connection."""

import grpc

from copac.common import limits

# These find a frozen peer in about ten seconds, and keep an idle connection open through proxies.
KEEPALIVE = [
    ("grpc.keepalive_time_ms", 5000),
    ("grpc.keepalive_timeout_ms", 5000),
    ("grpc.http2.ping_timeout_ms", 5000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]
SERVER_OPTIONS = [
    *KEEPALIVE,
    ("grpc.http2.min_ping_interval_without_data_ms", 2000),
    ("grpc.so_reuseport", 0),  # or two centers would silently share a port
    ("grpc.max_receive_message_length", 10 * limits.SITES**2),  # a job with its distances
]
CLIENT_OPTIONS = [
    *KEEPALIVE,
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # each player has a connection of its own
    ("grpc.max_receive_message_length", limits.MESSAGE_BYTES),
]


def dial(address: str) -> grpc.aio.Channel:
    return grpc.aio.insecure_channel(address, options=CLIENT_OPTIONS)
