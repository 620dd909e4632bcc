"""The network of a jail or a container: a namespace with no interface but loopback, where a gateway's daemons answer.

The proxy runs outside that namespace, on listening sockets that were opened inside it. So nothing is routed, and only
the proxy's own connections leave. `reach` says what it relays, `config` renders its files, and `gateway` runs it.
"""
