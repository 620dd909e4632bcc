"""A LAN and an internet that exist only in namespaces that the tests make."""
