"""gRPC's settings. It ignores a name that it does not know, so tests check what these do."""

from mpc_runtime.transport.channel import FRAME_BYTES

Options = list[tuple[str, int | str]]

# How far a sender may run ahead of the code that reads its stream. This is the helper's credit window.
WINDOW_BYTES = 16 << 20
_CONNECT_MILLISECONDS = 6000
# gRPC's pings only keep firewalls open and clear away the dead. See heartbeat.py for how a lost peer is noticed.
_PING_MILLISECONDS = 10_000
_SILENCE_MILLISECONDS = 120_000

_COMMON: Options = [
    ("grpc.keepalive_time_ms", _PING_MILLISECONDS),
    ("grpc.keepalive_timeout_ms", _SILENCE_MILLISECONDS),
    ("grpc.http2.ping_timeout_ms", _SILENCE_MILLISECONDS),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", WINDOW_BYTES),
    ("grpc.http2.max_frame_size", 4 * FRAME_BYTES),
    ("grpc.max_receive_message_length", 2 * FRAME_BYTES),
    ("grpc.enable_channelz", 0),
]

SERVER: Options = [
    *_COMMON,
    ("grpc.http2.min_ping_interval_without_data_ms", _PING_MILLISECONDS // 2),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.max_concurrent_streams", 8),
    ("grpc.server_handshake_timeout_ms", 10_000),
    ("grpc.so_reuseport", 0),
]


def dialer(server_name: str, proxy: str | None) -> Options:
    """Without a proxy of ours, the environment's proxy variables are ignored too."""
    return [
        *_COMMON,
        ("grpc.ssl_target_name_override", server_name),
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_retries", 0),
        ("grpc.min_reconnect_backoff_ms", _CONNECT_MILLISECONDS),  # despite its name, the time allowed to connect
        ("grpc.service_config_disable_resolution", 1),
        ("grpc.http_proxy", proxy) if proxy else ("grpc.enable_http_proxy", 0),
    ]
