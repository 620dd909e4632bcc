"""A Proxmox VE node, reached with an API token alone.

This file must import nothing. Steps import its submodules from several threads at once, and if the package imported
them too, two threads could wait for each other, and Python would hand one of them a half-loaded module.
"""
