"""The generated configuration, run by the real HAProxy, dnsmasq and nftables in namespaces."""
