"""The container: a jail whose programs come from an image, and which rootless Podman runs."""
